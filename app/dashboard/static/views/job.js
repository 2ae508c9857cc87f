import { get, path } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { compact, duration, jobName, moment, number, targets, whole } from "../lib/format.js";
import { isUnfinished, keepFresh } from "../lib/live.js";
import { isOnFolds, JOB, progressBar, secondsTaken } from "../parts/columns.js";
import { cancelButton, deleteButton } from "../parts/buttons.js";
import { jobChart, networksOf } from "../parts/curves.js";
import { badge, card, dotted, heading, stat, table } from "../parts/layout.js";
import { foldsCard, provenance, scores } from "../parts/scores.js";
import { failure, warnings } from "../parts/states.js";

const STOP_REASONS = {
  epochs: "Ran all its epochs",
  patience: "Stopped improving",
  error_threshold: "Reached its error threshold",
  timeout: "Reached its time limit",
};
const USES = {
  feature: "Learnt from",
  target: "Predicted",
  split: "Decides which rows are held out",
  time: "Time",
  series: "Tells the series apart",
  ignored: "Left out",
  id: "Left out as an id",
  text: "Left out as free text",
  empty: "Left out as empty",
  constant: "Left out as constant",
};
const FOLD_COLUMNS = [JOB.name, JOB.status, JOB.result, JOB.time];

export async function jobView({ id, signal }) {
  const address = path`jobs/${id}`;
  const [top, note, uses, outcome] = [
    h("div.stack"),
    h("p.muted"),
    h("div.stack"),
    h("div.outcome"),
  ];
  const settings = h("pre", { tabindex: 0 });
  const chart = jobChart();

  async function refresh() {
    const job = await get(address);
    const networks = await networksOf(job);
    const folds = job.spec.folds && !job.metrics && (await get("jobs", { parent: id }));
    const buttons = [
      isUnfinished(job)
        ? cancelButton(address, outcome)
        : deleteButton("job", address, "Its model stays, but loses its plots of held-out rows."),
      job.model_id &&
        h("a.button.primary", { href: path`#/models/${job.model_id}` }, "Open the model"),
    ];
    patch(
      top,
      heading([jobName(job), " ", badge(job.status)], summary(job), buttons),
      job.error && failure({ message: job.error.detail }),
      warnings(job.warnings),
      job.metrics ? result(job) : progress(job, networks),
      folds && card("Folds", table(FOLD_COLUMNS, folds.items.toReversed())),
    );
    patch(note, explanation(job));
    chart.show(job, networks);
    patch(uses, columnUses(job));
    patch(settings, JSON.stringify(job.spec, null, 2));
    return isUnfinished(job);
  }

  const trouble = await keepFresh(signal, refresh, 0.7);
  return [
    trouble,
    outcome,
    top,
    card("Learning curve", note, chart.element),
    uses,
    settingsCard(settings),
  ];
}

function summary(job) {
  const { target, dataset } = job.spec;
  return dotted(
    ["Predicts ", h("strong", targets(target))],
    ...[dataset ?? []].flat().map((id) => h("a", { href: path`#/datasets/${id}` }, "Dataset")),
    job.sweep_id && h("a", { href: path`#/sweeps/${job.sweep_id}` }, "Sweep"),
    job.parent_id && h("a", { href: path`#/jobs/${job.parent_id}` }, "Whole job"),
    `Created ${moment(job.created_at)}`,
    job.device?.toUpperCase(),
    job.attempt > 1 && `Attempt ${job.attempt}, after a worker was lost`,
    job.finished_at && job.started_at && `Took ${duration(secondsTaken(job))}`,
    STOP_REASONS[job.stop_reason],
  );
}

function progress(job, networks) {
  if (job.status === "queued") {
    const ahead = job.jobs_ahead ? `Jobs ahead of it: ${job.jobs_ahead}. ` : "";
    const queue = h("a", { href: "#/workers" }, "See the queue");
    return h("p.loading", `Waiting for a worker. ${ahead}`, queue);
  }
  if (isOnFolds(job)) return progressBar(job.progress.folds_done, job.progress.folds);
  const { epoch, epochs, samples_per_s: speed, eta_s: left } = job.progress;
  const last = networks.at(-1)?.at(-1);
  const isValidated = typeof last?.val_loss === "number";
  const stats = [
    stat("Epoch", [whole(epoch), h("small", ` of ${whole(epochs)}`)]),
    stat(
      isValidated ? "Held-out loss" : "Training loss",
      number(isValidated ? last.val_loss : last?.loss),
    ),
    stat("Speed", [compact(speed), h("small", " rows/s")]),
    isUnfinished(job) && stat("Time left", duration(left)),
  ];
  return [h("dl.stats", stats), isUnfinished(job) && progressBar(epoch, epochs)];
}

function result(job) {
  const { metrics, spec } = job;
  return [
    provenance(metrics, spec.forecast, job),
    scores(metrics, spec.forecast),
    foldsCard(metrics),
  ];
}

function explanation({ spec }) {
  const members = spec.training?.members;
  return [
    "Lower is better.",
    members > 1 &&
      ` This model averages ${members} networks. They train in turn, so the curve starts afresh for each.`,
    spec.folds && " Its curve begins once the folds are done.",
  ];
}

function columnUses({ columns }) {
  const groups = [...Map.groupBy(columns, ({ use }) => USES[use] ?? use)];
  const names = ([, own]) => own.map(({ name }) => h("span.chip", name));
  return (
    groups.length > 0 &&
    card(
      "Columns",
      h(
        "div.capped",
        table(
          [
            { name: "Use", cell: ([use]) => use },
            { name: "Columns", cell: names },
          ],
          groups,
        ),
      ),
    )
  );
}

function settingsCard(settings) {
  return h(
    "details.card",
    h("summary", "Every setting"),
    h("p.muted", "Sending this to ", h("code", "POST /jobs"), " repeats the run."),
    settings,
  );
}
