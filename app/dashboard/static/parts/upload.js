// Sending a file: a drop zone, and the reading options for when the service cannot tell.

import { call, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { field, select } from "./layout.js";
import { failure, loading, showIn } from "./states.js";

/** The latest dataset's file, so that it can be read another way without being chosen again. */
export const latestUpload = { datasetId: null, file: null };

export function datasetUpload(options = {}) {
  return fileSender({
    prompt: "Drop a spreadsheet here",
    hint: "CSV, Excel, Parquet, JSON or NumPy, with a row for each example",
    ...options,
    send: (file, query) => call("POST", "datasets", { file, query }),
    show({ id }, file) {
      Object.assign(latestUpload, { datasetId: id, file });
      location.hash = path`#/datasets/${id}`;
    },
  });
}

/** `send(file, readingOptions)` asks the service, and `show(answer, file)` presents its answer. */
export function fileSender({ prompt, hint, send, show, file = null, showOptions = false }) {
  const outcome = h("div.outcome");
  const controls = {
    decimal: select([
      ["", "Work it out"],
      [".", "Point: 1,234.5"],
      [",", "Comma: 1.234,5"],
    ]),
    date_format: h("input", { placeholder: "%d/%m/%Y" }),
    encoding: h("input", { placeholder: "cp1250" }),
    sheet: h("input", { placeholder: "The largest" }),
  };
  const options = h(
    "form.stack",
    { hidden: !showOptions, onsubmit: again },
    h(
      "div.fields",
      field("Decimal mark", controls.decimal),
      field("Date format", controls.date_format),
      field("Encoding", controls.encoding),
      field("Sheet", controls.sheet),
    ),
    h("div.actions", h("button", "Read with these options")),
  );

  function again(event) {
    event.preventDefault();
    if (file) start();
    else input.click();
  }

  function start() {
    const query = Object.fromEntries(
      Object.entries(controls).map(([name, { value }]) => [name, value]),
    );
    const sent = file;
    const work = () =>
      send(sent, query).then((answer) => outcome.isConnected && show(answer, sent), offerOptions);
    showIn(outcome, work, loading(`Reading ${file.name}…`));
  }

  function offerOptions(error) {
    if (!Object.hasOwn(controls, error.field)) throw error;
    const control = controls[error.field];
    options.hidden = false;
    control.focus();
    // An ambiguous cell's refusal ends with the options that would settle it.
    const choices = [...error.message.matchAll(/`(?:decimal|date_format)=([^`]+)`/g)].slice(-2);
    function button([, value]) {
      const onclick = () => {
        control.value = value;
        start();
      };
      return h("button", { onclick }, nameOf(value));
    }
    return [failure(error), choices.length > 0 && h("div.actions", choices.map(button))];
  }

  function choose(chosen) {
    if (!chosen) return;
    // Options that settled one file could silently misread the next.
    options.hidden = !showOptions;
    if (options.hidden) options.reset();
    file = chosen;
    input.value = ""; // so that choosing the same file again is a change
    start();
  }

  const input = h("input.unseen", { type: "file", onchange: () => choose(input.files[0]) });
  const zone = h(
    "label.dropzone",
    {
      ondragover: () => zone.classList.add("over"),
      ondragleave: () => zone.classList.remove("over"),
      ondrop(event) {
        zone.classList.remove("over");
        choose(event.dataTransfer.files[0]);
      },
    },
    input,
    h("strong", prompt),
    h("span", "or ", h("u", "choose a file")),
    hint && h("small", hint),
  );
  return h("div.stack", zone, outcome, options);
}

const PARTS = { d: "day", m: "month", y: "year", Y: "year", H: "hour", M: "minute", S: "second" };

function nameOf(option) {
  if (option.length === 1)
    return option === "." ? "The point is the decimal mark" : "The comma is the decimal mark";
  return `Read as ${option.replace(/%(\w)/g, (code, letter) => PARTS[letter] ?? code)}`;
}
