import { h } from "../lib/dom.js";
import { created, MODEL } from "../parts/columns.js";
import { importCard } from "../parts/importing.js";
import { card, heading } from "../parts/layout.js";
import { pagedList } from "../parts/list.js";
import { empty } from "../parts/states.js";

export async function modelsView(visit) {
  const name = visit.query.get("name");
  const list = await pagedList(visit, "models", {
    filter: { name },
    columns: [...Object.values(MODEL), created],
    whenEmpty: () => empty("No models yet.", h("a.button", { href: "#/" }, "Train a model")),
  });
  return [
    heading(name ? `Versions of ${name}` : "Models", "Results are from held-out rows."),
    card(null, list),
    importCard(),
  ];
}
