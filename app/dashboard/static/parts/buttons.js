// Ending things.

import { request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { action } from "./states.js";

export function cancelButton(address, outcome) {
  const onclick = action(outcome, async () => {
    await request("POST", `${address}/cancel`);
  });
  return h("button.danger", { onclick }, "Cancel");
}

/** A button that asks before it deletes what is at `address`, and then goes to that thing's list. */
export function deleteButton(noun, address, consequence) {
  function ask() {
    const outcome = h("div.outcome");
    const remove = action(outcome, async () => {
      await request("DELETE", address);
      dialog.close();
      location.hash = `#/${noun}s`;
    });
    const title = `Delete this ${noun}?`;
    const buttons = [
      h("button", { onclick: () => dialog.close() }, "Keep it"),
      h("button.danger", { onclick: remove }, `Delete ${noun}`),
    ];
    const dialog = h(
      "dialog",
      { "aria-label": title, onclose: () => dialog.remove() },
      h(
        "div.stack",
        h("h2", title),
        h("p.muted", `${consequence} This cannot be undone.`),
        outcome,
        h("div.actions", buttons),
      ),
    );
    document.querySelector(".page").append(dialog);
    dialog.showModal();
  }
  return h("button", { onclick: ask }, "Delete");
}
