import { get } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { moment, whole } from "../lib/format.js";
import { keepFresh } from "../lib/live.js";
import { created, JOB } from "../parts/columns.js";
import { badge, card, heading, table } from "../parts/layout.js";
import { pagedList } from "../parts/list.js";
import { empty } from "../parts/states.js";

export async function workersView(visit) {
  const fleet = h("div");
  const trouble = await keepFresh(visit.signal, async () => {
    const [workers, running] = await Promise.all([
      get("workers", { limit: 1000 }),
      get("jobs", { status: "running", limit: 1000 }),
    ]);
    const jobs = new Map(running.items.map((job) => [job.id, job]));
    const none = empty([
      "No worker is alive, so jobs will wait. Start one with ",
      h("code", "epochal worker"),
      ".",
    ]);
    patch(fleet, workers.items.length ? table(workerColumns(jobs), workers.items) : none);
  });
  const queue = await pagedList(visit, "jobs", {
    filter: { status: "queued" },
    columns: [JOB.name, JOB.target, { name: "Waits for", cell: waitsFor }, created],
    whenEmpty: () => empty("No job is waiting."),
  });
  return [
    heading("Workers", "Each trains one job at a time."),
    trouble,
    card(null, fleet),
    card("Queue, newest first", queue),
  ];
}

function workerColumns(jobs) {
  const ofJob =
    (column) =>
    ({ job }) =>
      jobs.has(job) ? column.cell(jobs.get(job)) : "–";
  return [
    {
      name: "Worker",
      cell: ({ host, pid }) => [h("strong", host), h("span.muted", ` process ${pid}`)],
    },
    { name: "Device", cell: ({ device, gpu }) => gpu ?? device.toUpperCase() },
    { name: "Threads", cell: ({ threads }) => whole(threads) },
    { name: "Status", cell: ({ job }) => badge(job ? "running" : "idle") },
    { name: "Job", cell: ofJob(JOB.name) },
    { name: "Progress", cell: ofJob(JOB.result) },
    { name: "Started", cell: (worker) => moment(worker.started_at), numeric: true },
  ];
}

function waitsFor({ spec, warnings }) {
  const worker = spec.device === "cuda" ? "A worker with a GPU" : "A free worker";
  return warnings.some(({ code }) => code === "no_worker")
    ? [worker, " ", badge("failed", "none is alive")]
    : worker;
}
