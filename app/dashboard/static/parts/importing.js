import { call, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { card, field } from "./layout.js";
import { warnings } from "./states.js";
import { fileSender } from "./upload.js";

export function importCard() {
  const name = h("input", { maxlength: 100 });
  const sender = fileSender({
    prompt: "Drop a model here",
    hint: "The JSON that Epochal exports, or that brain.js's toJSON gives",
    send: (file) => call("POST", "models", { file, query: { name: name.value.trim() } }),
    show: (model) => [
      warnings(model.warnings),
      h(
        "div.actions",
        h("a.button.primary", { href: path`#/models/${model.id}` }, "Open the model"),
      ),
    ],
  });
  return card(
    "Import a model",
    field("Model name", name, "Optional. Using a name again adds a version."),
    sender,
  );
}
