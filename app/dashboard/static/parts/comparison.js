import { lineChart } from "../charts/lines.js";
import { h, patch } from "../lib/dom.js";
import { isUnfinished } from "../lib/live.js";
import { networksOf, seriesOf } from "./curves.js";
import { card, select } from "./layout.js";

/** Several jobs on one chart. `show` takes the jobs, and a function that names each. */
export function comparison(title) {
  const chart = lineChart({ title: "Loss by epoch, for each job", xName: "Epoch" });
  const rows = select(
    [
      ["val_loss", "Held-out rows"],
      ["loss", "Training rows"],
    ],
    { onchange: draw },
  );
  const note = h("p.muted");
  const finalCurves = new Map();
  let curves = [];

  function draw() {
    chart.show({ series: curves.map(([name, networks]) => seriesOf(name, networks, rows.value)) });
  }

  async function curveOf(job) {
    const networks = finalCurves.get(job.id) ?? (await networksOf(job));
    if (!isUnfinished(job)) finalCurves.set(job.id, networks);
    return networks;
  }

  async function show(jobs, nameOf) {
    curves = await Promise.all(jobs.map(async (job) => [nameOf(job), await curveOf(job)]));
    const points = curves.flatMap(([, networks]) => networks.flat());
    if (points.length && points.every((point) => point.val_loss === null)) rows.value = "loss";
    const problems = new Set(
      jobs.map(({ spec }) =>
        JSON.stringify([
          spec.dataset,
          spec.target,
          spec.training?.loss,
          spec.training?.label_smoothing,
        ]),
      ),
    );
    patch(
      note,
      "Lower is better.",
      curves.some(([, networks]) => networks.length > 1) &&
        " A job with several networks has a line for each.",
      problems.size > 1 &&
        h(
          "strong",
          " These jobs differ in their data, target or loss, so compare the curves' shapes and not their heights.",
        ),
    );
    draw();
  }

  const header = h("header.heading", h("h2", title), h("label.inline", h("span", "Loss on"), rows));
  return { element: card(null, header, note, chart.element), show };
}
