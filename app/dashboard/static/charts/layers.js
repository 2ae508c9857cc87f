import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";

const MOST_LAYERS = 60;

/** The layers in the order in which they run, each as tall as the logarithm of its output's size. */
export function layerPicture({ layers, inputs }) {
  const sizeOf = (shape) => shape.reduce((product, size) => product * (size ?? 1), 1);
  const largest = layers.reduce((most, { shape }) => Math.max(most, sizeOf(shape)), inputs.length);

  function block(kind, name, size, ...notes) {
    const share = Math.log1p(size) / Math.log1p(largest);
    return h(
      "li",
      h("span.slot", h(`span.block.${kind}`, { "--share": share })),
      h("strong", name),
      notes.map((note) => h("small", note)),
    );
  }

  function layer({ type, shape, parameters }) {
    const sizes = shape.map((size) => size ?? "steps").join(" × ");
    return block(
      parameters ? "learnt" : "fixed",
      type,
      sizeOf(shape),
      `${sizes} out`,
      parameters ? count(parameters, "weight") : "no weights",
    );
  }

  const hidden = layers.length - MOST_LAYERS;
  return h(
    "div.scroll",
    h(
      "ol.layers",
      block("fixed", "input", inputs.length, count(inputs.length, "column")),
      layers.slice(0, MOST_LAYERS).map(layer),
    ),
    hidden > 0 && h("p.muted", `And ${count(hidden, "more layer")}.`),
  );
}
