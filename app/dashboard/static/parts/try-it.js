// Asking a model about one row, and the same question as a curl line.

import { bars } from "../charts/bars.js";
import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { cell, percent, targets } from "../lib/format.js";
import { storedKey } from "../lib/key.js";
import { curl } from "../lib/shell.js";
import { card, field, select } from "./layout.js";
import { action, warnings } from "./states.js";

const LIKELIEST = 6;
const LISTED_LEVELS = 100; // a model's summary names no more, so with so many there may be others
const LARGEST_EXAMPLE = 4096;

/** `dataset`, if it is still there, gives the form typical values to start from. */
export function tryIt(model, dataset) {
  const summaries = new Map(dataset?.columns.map((column) => [column.name, column]));
  const controls = model.inputs.map((input) => controlFor(input, summaries.get(input.name)));
  const row = () => Object.fromEntries(controls.map(({ name, read }) => [name, read()]));

  const command = h("pre", { tabindex: 0, "aria-label": "curl command" });
  function writeCommand() {
    const reference = model.serving
      ? model.name
      : model.name
        ? `${model.name}:${model.version}`
        : model.id;
    command.textContent = curl(
      new URL("predict", location).href,
      { model: reference, inputs: [row()] },
      storedKey(),
    );
  }
  writeCommand();

  const outcome = h("div.outcome", { "aria-live": "polite" });
  const onsubmit = action(outcome, async () =>
    answer(model, await post("predict", { model: model.id, inputs: [row()] })),
  );
  const form = h(
    "form.stack",
    { onsubmit, oninput: writeCommand },
    h(
      "div.fields.capped",
      controls.map(({ name, element }) => field(name, element)),
    ),
    h(
      "div.actions",
      h("button.primary", "Predict"),
      h("small", "An empty field counts as missing."),
    ),
    outcome,
  );
  return { form: card("Try it", form), command: [command, copyButton(command)] };
}

function controlFor({ name, type, levels, shape, keys }, summary) {
  const control = (element, parse) => ({
    name,
    element,
    read: () => (element.value === "" ? null : parse(element.value)),
  });
  const choice = (options) => select([...options, ["", "(missing)"]]);
  if (type === "number")
    return control(
      h("input", { type: "number", step: "any", value: typicalNumber(summary) }),
      Number,
    );
  if (type === "boolean") return control(choice(["true", "false"]), JSON.parse);
  if (type === "datetime")
    return control(h("input", { placeholder: "2025-12-31", value: summary?.max }), String);
  if (type === "tags") return control(h("input", { placeholder: "one, another" }), String);
  if (type === "text") return control(h("textarea", { rows: 3 }), String);
  if (type === "array" || type === "keyed") {
    const example = keys ? Object.fromEntries(keys.map((key) => [key, 0])) : zeros(shape);
    return control(
      h("textarea", { rows: 2, spellcheck: "false" }, example && JSON.stringify(example)),
      jsonOrText,
    );
  }
  return control(
    levels?.length < LISTED_LEVELS ? choice(levels) : h("input", { value: levels?.[0] }),
    String,
  );
}

function typicalNumber(summary) {
  if (typeof summary?.mean !== "number") return null;
  const { min, max, mean } = summary;
  return Number.isInteger(min) && Number.isInteger(max)
    ? Math.round(mean)
    : Number(mean.toPrecision(4));
}

function zeros(shape) {
  const sizes = shape?.map((size) => size ?? 1);
  if (!sizes || sizes.reduce((product, size) => product * size, 1) > LARGEST_EXAMPLE) return null;
  return sizes.reduceRight((inner, size) => Array(size).fill(inner), 0);
}

/** What is not JSON goes as it was typed, and the service says what is wrong with it. */
function jsonOrText(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

function answer(model, { predictions: [prediction], probabilities, warnings: notices }) {
  const chances = Object.entries(probabilities?.[0] ?? {}).filter(
    ([, chance]) => typeof chance === "number",
  );
  const likeliest = chances.sort(([, one], [, other]) => other - one).slice(0, LIKELIEST);
  return [
    h(
      "div.answer",
      h("small", targets(model.target)),
      h("output", cell(prediction)),
      model.threshold &&
        h("small", `It answers ${cell(model.positive)} above ${percent(model.threshold)}.`),
      likeliest.length > 0 && bars(likeliest, percent, 1),
    ),
    warnings(notices),
  ];
}

function copyButton(command) {
  const outcome = h("small", { role: "status" });
  const onclick = action(outcome, async () => {
    getSelection().selectAllChildren(command);
    // Over plain HTTP to another machine, browsers offer no clipboard.
    if (!navigator.clipboard) return "Selected: copy it with your keyboard.";
    await navigator.clipboard.writeText(command.textContent);
    return "Copied.";
  });
  return h("div.actions", h("button", { onclick }, "Copy"), outcome);
}
