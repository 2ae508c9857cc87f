// The columns that several lists share.

import { path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { duration, jobName, modelName, moment, targets } from "../lib/format.js";
import { headline } from "../lib/metrics.js";
import { badge } from "./layout.js";

const jobLink = (job) => h("a", { href: path`#/jobs/${job.id}` }, jobName(job));

export const progressBar = (value, max) =>
  h("progress", { value, max: max || 1, "aria-label": "Progress" });

/** A job's folds train first, as jobs of their own, and only then its model. */
export const isOnFolds = ({ progress }) => progress.folds_done < progress.folds;

export const secondsTaken = (job) =>
  job.started_at &&
  job.finished_at &&
  (new Date(job.finished_at) - new Date(job.started_at)) / 1000;

function outcome(job) {
  if (job.status !== "running")
    return job.error ? job.error.code.replaceAll("_", " ") : headline(job.metrics);
  const { epoch, epochs, eta_s: left, folds_done: done, folds } = job.progress;
  if (isOnFolds(job))
    return h("span.progress", progressBar(done, folds), `${done} of ${folds} folds`);
  return h("span.progress", progressBar(epoch, epochs), left !== null && `${duration(left)} left`);
}

export const created = {
  name: "Created",
  cell: (item) => h("time", moment(item.created_at)),
  numeric: true,
};

export const JOB = {
  name: { name: "Job", cell: jobLink },
  status: { name: "Status", cell: (job) => badge(job.status) },
  target: { name: "Predicts", cell: (job) => targets(job.spec.target) },
  result: { name: "Result", cell: outcome },
  time: { name: "Took", cell: (job) => duration(secondsTaken(job)), numeric: true },
};

export const MODEL = {
  name: {
    name: "Model",
    cell: (model) => h("a", { href: path`#/models/${model.id}` }, modelName(model)),
  },
  version: {
    name: "Version",
    cell: (model) => [model.version ?? "–", " ", model.serving && badge("serving")],
  },
  target: { name: "Predicts", cell: (model) => targets(model.target) },
  result: { name: "Result", cell: (model) => headline(model.metrics) },
};
