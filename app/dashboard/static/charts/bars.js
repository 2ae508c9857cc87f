import { h } from "../lib/dom.js";

/** `entries` are pairs of a name and a value. A bar is full at `full`, and empty at 0 or below. */
export function bars(entries, format, full = Math.max(...entries.map(([, value]) => value))) {
  const row = ([name, value]) => [
    h("dt", { title: name }, name),
    h("dd", h("span.bar", { "--share": value > 0 ? value / full : 0 }), h("span", format(value))),
  ];
  return h("dl.bars", entries.map(row));
}
