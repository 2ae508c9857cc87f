import { path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { number, sweepName, targets } from "../lib/format.js";
import { metricName } from "../lib/metrics.js";
import { created } from "../parts/columns.js";
import { badge, card, heading } from "../parts/layout.js";
import { pagedList } from "../parts/list.js";
import { empty } from "../parts/states.js";

const COLUMNS = [
  {
    name: "Sweep",
    cell: (sweep) => h("a", { href: path`#/sweeps/${sweep.id}` }, sweepName(sweep)),
  },
  { name: "Status", cell: ({ status }) => badge(status) },
  { name: "Predicts", cell: ({ spec }) => targets(spec.job.target) },
  { name: "Trials", cell: ({ progress }) => `${progress.ended} of ${progress.trials}` },
  {
    name: "Best",
    cell: ({ metric, best_score: score }) =>
      score === null ? "–" : `${metricName(metric)} ${number(score)}`,
  },
  created,
];

export async function sweepsView(visit) {
  const whenEmpty = () =>
    empty(
      "No sweeps yet. To start one, open a dataset and set “Search trials” under “More options”.",
      h("a.button", { href: "#/datasets" }, "Datasets"),
    );
  const list = await pagedList(visit, "sweeps", { columns: COLUMNS, whenEmpty });
  return [
    heading("Sweeps", "Each tries many settings for one job, and keeps the best."),
    card(null, list),
  ];
}
