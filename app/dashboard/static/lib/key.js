// The service's key. It is kept for this tab only, until the tab closes.

import { h } from "./dom.js";

const ITEM = "epochal-key";
const forget = document.querySelector("#forget-key");
let asking = null;

export const storedKey = () => sessionStorage.getItem(ITEM);

/** Resolves once there is another key to try. Requests that fail together share one prompt. */
export async function askForKey(refused, problem) {
  if (storedKey() !== refused) return;
  asking ??= prompt(refused && complaint(problem)).then((key) => {
    sessionStorage.setItem(ITEM, key);
    forget.hidden = false;
    asking = null;
  });
  await asking;
}

function complaint({ code }) {
  return code === "predict_only"
    ? "That key may only predict. The dashboard needs the full key."
    : "That key was not accepted.";
}

function prompt(complaint) {
  const input = h("input", {
    type: "password",
    required: true,
    autocomplete: "current-password",
    pattern: "[ -~]+", // a header can hold nothing else
  });
  const form = h(
    "form.stack",
    h("h2", "This service needs its key"),
    h(
      "p.muted",
      "It is the value of ",
      h("code", "EPOCHAL_API_KEY"),
      ", and is kept until you close this tab.",
    ),
    complaint && h("p.notice.bad", { role: "alert" }, complaint),
    h("label.field", h("span", "Key"), input),
    h("button.primary", "Unlock"),
  );
  const dialog = h(
    "dialog",
    { "aria-label": "Key", onclose: () => dialog.isConnected && dialog.showModal() },
    form,
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      dialog.remove();
      resolve(input.value.trim());
    });
  });
}

forget.hidden = !storedKey();
forget.addEventListener("click", () => {
  sessionStorage.removeItem(ITEM);
  location.reload();
});
