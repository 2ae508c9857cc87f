// Waiting, nothing to show, warnings and failures.

import { fill, h } from "../lib/dom.js";

export const loading = (text = "Loading…") => h("p.loading", { role: "status" }, text);

export const empty = (text, ...more) => h("div.empty", h("p", text), more);

/** The API sets the names of fields in backticks. */
const prose = (text) =>
  text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? h("code", part) : part));

export function failure(error, retry) {
  const button = retry && h("button", { onclick: retry }, "Try again");
  return h("div.notice.bad", { role: "alert" }, h("p", prose(error.message)), button);
}

export const warnings = (notices) =>
  notices.map(({ detail }) => h("div.notice", h("p", prose(detail))));

/** Show `work`'s result in `place`, or its failure. Of two that overlap, the later one counts. */
export async function showIn(place, work, waiting = loading()) {
  const turn = (place.turn = Symbol());
  fill(place, waiting);
  const result = await work().catch(failure);
  if (place.turn === turn) fill(place, result);
}

/** A listener that does `work` once at a time. Its control keeps the focus, as a disabled one would not. */
export function action(place, work, waiting = null) {
  return async (event) => {
    event.preventDefault();
    const control = event.submitter ?? event.currentTarget;
    if (control.ariaBusy) return;
    control.ariaBusy = "true";
    await showIn(place, work, waiting);
    control.ariaBusy = null;
  };
}
