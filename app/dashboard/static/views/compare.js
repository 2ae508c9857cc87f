import { COLOURS, swatch } from "../charts/lines.js";
import { get, path } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { cell, duration, jobName, shortId, shorten } from "../lib/format.js";
import { isUnfinished, keepFresh } from "../lib/live.js";
import { metricsIn } from "../lib/metrics.js";
import { secondsTaken } from "../parts/columns.js";
import { comparison } from "../parts/comparison.js";
import { badge, card, heading, table } from "../parts/layout.js";

const MOST_DIFFERENCES = 30;

export async function compareView({ query, signal }) {
  const ids = [...new Set(query.get("jobs")?.split(","))].slice(0, COLOURS);
  if (!ids.length) throw new Error("Tick the jobs to compare in the list of jobs.");
  const [curves, figures] = [comparison("Learning curves"), h("div")];
  const trouble = await keepFresh(signal, async () => {
    const jobs = await Promise.all(ids.map((id) => get(path`jobs/${id}`)));
    await curves.show(jobs, label);
    patch(figures, sideBySide(jobs));
    return jobs.some(isUnfinished);
  });
  return [
    heading("Jobs side by side"),
    trouble,
    curves.element,
    card("Results, and the settings that differ", figures),
  ];
}

const label = (job) =>
  job.spec.name ? `${shorten(job.spec.name, 30)} ${shortId(job.id)}` : jobName(job);

function sideBySide(jobs) {
  const metrics = metricsIn(Object.assign({}, ...jobs.map((job) => job.metrics)));
  const rows = [
    ["Status", jobs.map((job) => badge(job.status))],
    ...metrics.map(({ key, name, format }) => [
      name,
      jobs.map((job) => format(job.metrics?.[key])),
    ]),
    ["Took", jobs.map((job) => duration(secondsTaken(job)))],
    ...differences(jobs),
  ];
  const column = (job, at) => ({
    name: [swatch(at), h("a", { href: path`#/jobs/${job.id}` }, label(job))],
    cell: ([, values]) => values[at],
  });
  return table([{ name: "Job", cell: ([name]) => name }, ...jobs.map(column)], rows);
}

function differences(jobs) {
  const settings = jobs.map(({ spec: { name, network, ...rest } }) => {
    const layers = network?.layers.map(({ type, units, filters }) =>
      `${type} ${units ?? filters ?? ""}`.trim(),
    );
    return new Map(leaves({ ...rest, layers: layers?.join(" → ") }));
  });
  return [...new Set(settings.flatMap((own) => [...own.keys()]))]
    .map((name) => [name, settings.map((own) => cell(own.get(name) ?? null))])
    .filter(([, values]) => new Set(values).size > 1)
    .slice(0, MOST_DIFFERENCES)
    .map(([name, values]) => [h("code", name), values.map((value) => shorten(value, 80))]);
}

/** Pairs of a dotted path and the value there. */
function leaves(value, ...parents) {
  if (!value || typeof value !== "object" || Array.isArray(value))
    return [[parents.join("."), value]];
  return Object.entries(value).flatMap(([name, own]) => leaves(own, ...parents, name));
}
