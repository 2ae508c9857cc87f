import { COLOURS } from "../charts/lines.js";
import { withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { jobName } from "../lib/format.js";
import { created, JOB } from "../parts/columns.js";
import { card, heading } from "../parts/layout.js";
import { pagedList } from "../parts/list.js";
import { empty } from "../parts/states.js";

const STATUSES = ["queued", "running", "succeeded", "failed", "cancelled"];

// Kept here, so that jobs from several pages can be compared.
const chosen = new Set();

export async function jobsView(visit) {
  const status = visit.query.get("status");
  const compare = h("button.primary", { onclick: openComparison });

  function openComparison() {
    location.hash = withQuery("#/compare", { jobs: [...chosen].join() });
    chosen.clear();
  }

  function showChoice() {
    compare.disabled = chosen.size < 2 || chosen.size > COLOURS;
    compare.textContent = compare.disabled
      ? `Tick 2 to ${COLOURS} to compare`
      : `Compare ${chosen.size} jobs`;
  }

  function tick(job) {
    function onchange({ target }) {
      if (target.checked) chosen.add(job.id);
      else chosen.delete(job.id);
      showChoice();
    }
    // As a property, not an attribute, so that ticking does not make a refresh replace the box.
    return Object.assign(
      h("input", { type: "checkbox", "aria-label": `Compare ${jobName(job)}`, onchange }),
      { checked: chosen.has(job.id) },
    );
  }

  const tab = (own) =>
    h(
      "a",
      { href: withQuery("#/jobs", { status: own }), "aria-current": own === status && "true" },
      own ?? "all",
    );
  const list = await pagedList(visit, "jobs", {
    filter: { status },
    columns: [{ name: h("span.unseen", "Compare"), cell: tick }, ...Object.values(JOB), created],
    whenEmpty: () =>
      status
        ? empty(`There are no ${status} jobs.`)
        : empty("No jobs yet.", h("a.button", { href: "#/" }, "Train a model")),
  });
  showChoice();
  return [
    heading("Jobs", "Each job trains one model.", compare),
    card(null, h("div.tabs", [null, ...STATUSES].map(tab)), list),
  ];
}
