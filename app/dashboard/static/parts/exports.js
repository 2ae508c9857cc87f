import { download, path, request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { card } from "./layout.js";
import { action } from "./states.js";

const FORMATS = [
  ["json", "Epochal JSON", "To back up, or import elsewhere"],
  ["onnx", "ONNX", "For ONNX Runtime and others"],
  ["javascript", "JavaScript", "One module, no dependencies"],
  ["brainjs", "brain.js", "For its fromJSON"],
];

export function exportsCard(model) {
  const outcome = h("div.outcome");

  function button([format, name, use]) {
    const onclick = action(outcome, async () => {
      const response = await request("GET", path`models/${model.id}/export`, { query: { format } });
      const [, filename] = response.headers.get("Content-Disposition").match(/filename="(.+?)"/);
      await download(response, filename);
    });
    return h("button.tile", { onclick }, h("strong", name), h("small", use));
  }

  return card("Export", h("div.tiles", FORMATS.map(button)), outcome);
}
