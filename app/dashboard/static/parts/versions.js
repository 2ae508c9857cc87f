// Choosing which version a name serves.

import { call, path, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { created, MODEL } from "./columns.js";
import { card, table } from "./layout.js";
import { action, failure } from "./states.js";

export function serveButton(model, serving, outcome, reload) {
  if (!model.name || model.serving) return null;
  const serve = (force) =>
    action(outcome, async () => {
      const json = { version: model.version, force };
      try {
        await call("PUT", path`models/${model.name}/serving`, { json });
      } catch (error) {
        if (error.code !== "incompatible_version") throw error;
        return [failure(error), h("button.danger", { onclick: serve(true) }, "Serve it anyway")];
      }
      await reload();
    });
  const verb = model.version < serving?.version ? "Roll back to" : "Promote";
  return h("button", { onclick: serve(false) }, `${verb} version ${model.version}`);
}

export function versionsCard({ name }, versions, serving, reload) {
  const outcome = h("div.outcome");
  const button = {
    name: h("span.unseen", "Serve"),
    cell: (model) => serveButton(model, serving, outcome, reload),
    numeric: true,
  };
  return card(
    "Versions",
    h(
      "p.muted",
      "Callers who ask for the bare name get the serving version, from their next request on.",
    ),
    table([MODEL.name, MODEL.version, MODEL.result, created, button], versions.items),
    versions.next && h("a", { href: withQuery("#/models", { name }) }, "All versions"),
    outcome,
  );
}
