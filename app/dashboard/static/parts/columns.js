// The columns that lists of jobs and models share.

import { path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { duration, jobName, modelName, moment, targets } from "../lib/format.js";
import { headline } from "../lib/metrics.js";
import { badge } from "./layout.js";

export const jobLink = (job) => h("a", { href: path`#/jobs/${job.id}` }, jobName(job));

export const progressBar = ({ epoch, epochs }) => h("progress", { value: epoch, max: epochs, "aria-label": "Progress" });

export const secondsTaken = (job) => job.started_at && job.finished_at && (new Date(job.finished_at) - new Date(job.started_at)) / 1000;

function outcome(job) {
  if (job.status !== "running") return job.error ? job.error.code.replaceAll("_", " ") : headline(job.metrics);
  const { eta_s: left } = job.progress;
  return h("span.progress", progressBar(job.progress), left !== null && `${duration(left)} left`);
}

export const created = { name: "Created", cell: (item) => h("time", moment(item.created_at)), numeric: true };

export const JOB = {
  name: { name: "Job", cell: jobLink },
  status: { name: "Status", cell: (job) => badge(job.status) },
  target: { name: "Predicts", cell: (job) => targets(job.spec.target) },
  result: { name: "Result", cell: outcome },
  time: { name: "Took", cell: (job) => duration(secondsTaken(job)), numeric: true },
};

export const MODEL = {
  name: { name: "Model", cell: (model) => h("a", { href: path`#/models/${model.id}` }, modelName(model)) },
  version: { name: "Version", cell: (model) => [model.version ?? "–", " ", model.serving && badge("serving")] },
  target: { name: "Predicts", cell: (model) => targets(model.target) },
  result: { name: "Result", cell: (model) => headline(model.metrics) },
};
