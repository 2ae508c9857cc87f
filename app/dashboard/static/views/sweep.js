import { COLOURS } from "../charts/lines.js";
import { get, getIfThere, path } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { cell, count, moment, number, shorten, sweepName, targets, whole } from "../lib/format.js";
import { isUnfinished, keepFresh } from "../lib/live.js";
import { metricName } from "../lib/metrics.js";
import { cancelButton, deleteButton } from "../parts/buttons.js";
import { progressBar } from "../parts/columns.js";
import { comparison } from "../parts/comparison.js";
import { badge, card, dotted, heading, stat, table } from "../parts/layout.js";
import { empty, failure, warnings } from "../parts/states.js";

export async function sweepView({ id, signal }) {
  const address = path`sweeps/${id}`;
  const [top, trials, outcome] = [h("div.stack"), h("div"), h("div.outcome")];
  const curves = comparison("Curves of the running and the best trials");

  const trouble = await keepFresh(signal, async () => {
    const sweep = await get(address);
    const ranked = ranking(sweep);
    const buttons = [
      isUnfinished(sweep)
        ? cancelButton(address, outcome)
        : deleteButton("sweep", address, "Its models stay."),
      sweep.best_model_id &&
        h(
          "a.button.primary",
          { href: path`#/models/${sweep.best_model_id}` },
          "Open the best model",
        ),
    ];
    patch(
      top,
      heading([sweepName(sweep), " ", badge(sweep.status)], summary(sweep), buttons),
      sweep.error && failure({ message: sweep.error.detail }),
      warnings(sweep.warnings),
      figures(sweep),
    );
    patch(
      trials,
      ranked.length ? table(trialColumns(sweep), ranked) : empty("No trial has begun yet."),
    );
    const numbers = new Map(
      ranked
        .filter((trial) => trial.job_id)
        .slice(0, COLOURS)
        .sort(byNumber)
        .map((trial) => [trial.job_id, trial.number]),
    );
    const jobs = await Promise.all(
      [...numbers.keys()].map((jobId) => getIfThere(path`jobs/${jobId}`)),
    );
    await curves.show(jobs.filter(Boolean), (job) => `Trial ${numbers.get(job.id)}`);
    return isUnfinished(sweep);
  });
  const note = h(
    "p.muted",
    "Running trials, then the best first. One that falls behind the others is pruned: stopped early.",
  );
  return [trouble, outcome, top, curves.element, card("Trials", note, trials)];
}

const byNumber = (one, other) => one.number - other.number;

function ranking({ trials, direction }) {
  const sign = direction === "maximize" ? -1 : 1;
  const group = ({ status, score }) =>
    status === "running" ? 0 : status === "succeeded" && score !== null ? 1 : 2;
  return trials
    .map((trial) => ({ ...trial, id: trial.number }))
    .sort(
      (one, other) =>
        group(one) - group(other) ||
        (group(one) === 1 && sign * (one.score - other.score)) ||
        byNumber(one, other),
    );
}

function summary({ spec, created_at: time }) {
  return dotted(
    spec.job.target && ["Predicts ", h("strong", targets(spec.job.target))],
    `Varies ${count(Object.keys(spec.space).length, "setting")}`,
    `Created ${moment(time)}`,
  );
}

function figures(sweep) {
  const { ended, trials } = sweep.progress;
  const stats = [
    stat("Trials ended", [whole(ended), h("small", ` of ${whole(trials)}`)]),
    stat(`${metricName(sweep.metric)}, best`, number(sweep.best_score)),
    stat("Best trial", whole(sweep.best_trial)),
    stat("Pruned", whole(sweep.trials.filter(({ status }) => status === "pruned").length)),
  ];
  return [h("dl.stats", stats), isUnfinished(sweep) && progressBar(ended, trials)];
}

function trialColumns({ spec, metric, best_trial: best }) {
  const name = ({ number: own, job_id: jobId }) =>
    jobId ? h("a", { href: path`#/jobs/${jobId}` }, `Trial ${own}`) : `Trial ${own}`;
  const status = (trial) => [
    badge(trial.status),
    " ",
    trial.number === best && badge("best"),
    trial.error && h("small.cause", trial.error.detail),
  ];
  const setting = (key) => ({
    name: h("code", key.replace(/^training\./, "")),
    cell: ({ params }) => shorten(cell(params[key] ?? null), 60),
    numeric: true,
  });
  return [
    { name: "Trial", cell: name },
    { name: "Status", cell: status },
    { name: metricName(metric), cell: ({ score }) => number(score), numeric: true },
    ...Object.keys(spec.space).map(setting),
  ];
}
