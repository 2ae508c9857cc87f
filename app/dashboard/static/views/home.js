import { get } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { keepFresh } from "../lib/live.js";
import { JOB, MODEL } from "../parts/columns.js";
import { card, table } from "../parts/layout.js";
import { datasetUpload } from "../parts/upload.js";

const STEPS = [
  ["Drop a table", "See its columns, and how the file was read."],
  ["Choose a column", "The network and its settings are chosen for you."],
  ["Check the model", "It is scored on rows that it did not train on."],
];

export async function homeView({ signal }) {
  const recent = h("div");
  const trouble = await keepFresh(signal, async () => {
    const [jobs, models] = await Promise.all(
      ["jobs", "models"].map((list) => get(list, { limit: 5 })),
    );
    const cards = [
      latest("jobs", [JOB.name, JOB.status, JOB.result], jobs.items),
      latest("models", [MODEL.name, MODEL.version, MODEL.result], models.items),
    ];
    patch(recent, cards.some(Boolean) ? h("div.pair", cards) : steps());
  });
  return [
    h(
      "header.hero",
      h("h1", "From a spreadsheet to a model"),
      h("p.muted", "Drop a table, choose the column to predict, and watch it learn."),
    ),
    h("div.roomy", datasetUpload()),
    trouble,
    recent,
  ];
}

function latest(list, columns, items) {
  return (
    items.length > 0 &&
    card(`Latest ${list}`, table(columns, items), h("a", { href: `#/${list}` }, `All ${list}`))
  );
}

const steps = () =>
  h(
    "ol.steps",
    STEPS.map(([name, text]) => h("li.card", h("strong", name), h("p.muted", text))),
  );
