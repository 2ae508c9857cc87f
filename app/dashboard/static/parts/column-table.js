import { fill, h } from "../lib/dom.js";
import { cell, count, percent, shorten, whole } from "../lib/format.js";
import { badge, select, table } from "./layout.js";

const FIRST_COLUMNS = 100;
const SCALAR_TYPES = ["number", "category", "boolean", "datetime", "text", "tags"];

/** A dataset's columns, each of which can be left out or read as another type. */
export function columnTable(dataset) {
  const [ignored, types] = [new Set(), new Map()];
  const element = h("div");
  let [target, shown] = ["", FIRST_COLUMNS];

  function use({ name }) {
    if (name === target) return badge("target");
    const onchange = (event) => (event.target.checked ? ignored.delete(name) : ignored.add(name));
    return h("input", {
      type: "checkbox",
      checked: !ignored.has(name),
      "aria-label": `Learn from ${name}`,
      onchange,
    });
  }

  function typeOf({ name, type }) {
    if (!SCALAR_TYPES.includes(type)) return type;
    const onchange = ({ target: { value } }) =>
      value === type ? types.delete(name) : types.set(name, value);
    return select(
      SCALAR_TYPES,
      { "aria-label": `Type of ${name}`, onchange },
      types.get(name) ?? type,
    );
  }

  function showAll() {
    shown = Infinity;
    draw();
  }

  function draw() {
    const columns = [
      { name: "Use", cell: use },
      { name: "Column", cell: ({ name }) => h("strong", name) },
      { name: "Type", cell: typeOf },
      { name: "Values", cell: (column) => h("span.muted", values(column)) },
      {
        name: "Missing",
        cell: ({ missing }) => (missing ? percent(missing / dataset.rows) : "–"),
        numeric: true,
      },
    ];
    const total = dataset.columns.length;
    fill(
      element,
      table(columns, dataset.columns.slice(0, shown)),
      total > shown &&
        h(
          "div.actions.pager",
          h("button", { onclick: showAll }, `Show all ${whole(total)} columns`),
        ),
    );
  }

  return {
    element,
    onTarget(name) {
      target = name;
      draw();
    },
    choices: () => ({
      ignore: [...ignored].filter((name) => name !== target),
      columns: Object.fromEntries(types),
    }),
  };
}

function values({ shape, keys, top, min, max, unit, distinct, date_format: dateFormat }) {
  const firstFew = (labels) => {
    const more = distinct > 3 ? ` and ${whole(distinct - 3)} more` : "";
    return (
      labels
        .slice(0, 3)
        .map((label) => shorten(label, 24))
        .join(", ") + more
    );
  };
  if (shape) return `${shape.map((size) => size ?? "any").join(" × ")} numbers`;
  if (keys ?? top) return firstFew(keys ?? top.map(({ label }) => label));
  if (min === null) return count(distinct ?? 0, "different value");
  return [`${cell(min)} to ${cell(max)}`, unit, dateFormat && `(read as ${dateFormat})`]
    .filter(Boolean)
    .join(" ");
}
