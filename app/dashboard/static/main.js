// The router. An address is #/section/id?query, and a view is a function that resolves to its page.

import { h } from "./lib/dom.js";
import { failure, loading } from "./parts/states.js";
import { compareView } from "./views/compare.js";
import { datasetView } from "./views/dataset.js";
import { datasetsView } from "./views/datasets.js";
import { homeView } from "./views/home.js";
import { jobView } from "./views/job.js";
import { jobsView } from "./views/jobs.js";
import { modelView } from "./views/model.js";
import { modelsView } from "./views/models.js";
import { sweepView } from "./views/sweep.js";
import { sweepsView } from "./views/sweeps.js";
import { workersView } from "./views/workers.js";

const SECTIONS = new Map([
  ["", [homeView]],
  ["datasets", [datasetsView, datasetView]],
  ["jobs", [jobsView, jobView]],
  ["compare", [compareView]],
  ["sweeps", [sweepsView, sweepView]],
  ["models", [modelsView, modelView]],
  ["workers", [workersView]],
]);

const main = document.querySelector("main");
let visit = new AbortController();

async function show() {
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  const [path, query] = location.hash.slice(2).split("?");
  const [section, id] = path.split("/");
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  }
  main.replaceChildren(loading());
  let page;
  try {
    const view = SECTIONS.get(section)?.[id ? 1 : 0];
    if (!view) throw new Error("There is no such page.");
    page = await view({
      id: decodeURIComponent(id ?? ""),
      query: new URLSearchParams(query),
      signal,
      reload: show,
    });
  } catch (error) {
    page = [h("h1", "This page cannot be shown"), failure(error, show)];
  }
  if (signal.aborted) return;
  main.replaceChildren(h("div.page", page));
  document.title = `${main.querySelector("h1").textContent} · Epochal`;
}

addEventListener("hashchange", () => {
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
  show();
});
// A file that misses its drop zone would otherwise take the place of the page.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  });
}
show();
