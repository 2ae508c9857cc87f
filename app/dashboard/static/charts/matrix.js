import { h } from "../lib/dom.js";
import { cell, whole } from "../lib/format.js";
import { table } from "../parts/layout.js";

const MOST_CLASSES = 15;
const MISTAKES = 10;

export function confusion({ labels, counts }) {
  const names = labels.map(cell);
  return names.length > MOST_CLASSES ? commonestMistakes(names, counts) : matrix(names, counts);
}

function matrix(names, counts) {
  function line(own, actual) {
    const total = own.reduce((sum, rows) => sum + rows);
    function square(rows, predicted) {
      const kind = rows === 0 ? "none" : actual === predicted ? "right" : "wrong";
      return h(`td.${kind}`, { "--share": rows && rows / total }, whole(rows));
    }
    return h("tr", h("th", { scope: "row", title: names[actual] }, names[actual]), own.map(square));
  }
  const header = h(
    "tr",
    h("td.corner", "Predicted →\nActual ↓"),
    names.map((name) => h("th", { scope: "col", title: name }, name)),
  );
  return h(
    "div.scroll",
    h(
      "table.matrix",
      { "--classes": names.length },
      h("thead", header),
      h("tbody", counts.map(line)),
    ),
  );
}

function commonestMistakes(names, counts) {
  const mistakes = counts
    .flatMap((own, actual) => own.map((rows, predicted) => ({ actual, predicted, rows })))
    .filter(({ actual, predicted, rows }) => rows && actual !== predicted)
    .sort((one, other) => other.rows - one.rows);
  const columns = [
    { name: "Actual", cell: ({ actual }) => names[actual] },
    { name: "Predicted", cell: ({ predicted }) => names[predicted] },
    { name: "Rows", cell: ({ rows }) => whole(rows), numeric: true },
  ];
  if (!mistakes.length)
    return h("p", `None of the ${names.length} classes is ever taken for another.`);
  return [
    h("p.muted", `The commonest mistakes among ${names.length} classes:`),
    table(columns, mistakes.slice(0, MISTAKES)),
  ];
}
