// Keeping a page fresh. It polls: EventSource cannot send the key, and a browser keeps only six
// connections to a host, which streams would soon use up.

import { h } from "./dom.js";

export const isUnfinished = ({ status }) => status === "queued" || status === "running";

/**
 * Run `refresh` now, then again until it returns false or the page is left. Resolves after the first
 * run, to a notice that shows while later ones fail.
 */
export async function keepFresh(signal, refresh, seconds = 2) {
  const trouble = h("p.notice.bad", { role: "alert", hidden: true });

  async function again() {
    if (signal.aborted) return;
    let goesOn = true;
    try {
      if (!document.hidden) goesOn = (await refresh()) !== false;
      trouble.hidden = true;
    } catch (error) {
      goesOn = error.status !== 404;
      trouble.textContent = goesOn ? `${error.message} Trying again…` : error.message;
      trouble.hidden = false;
    }
    if (goesOn) setTimeout(again, seconds * 1000);
  }

  if ((await refresh()) !== false) setTimeout(again, seconds * 1000);
  return trouble;
}
