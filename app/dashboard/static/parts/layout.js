// The pieces that pages are laid out from.

import { h } from "../lib/dom.js";

export function heading(title, summary, ...actions) {
  return h(
    "header.heading",
    h("div", h("h1", title), summary && h("p.muted", summary)),
    h("div.actions", actions),
  );
}

export const card = (title, ...content) => h("section.card", title && h("h2", title), content);

export const badge = (kind, text = kind) => h("span.badge", { "data-kind": kind }, text);

export const stat = (name, value, ...notes) =>
  h("div.stat", h("dt", name), h("dd.value", value), notes);

export function field(label, control, hint) {
  return h("div.field", h("label", h("span", label), control), hint && h("small", hint));
}

export const checkbox = (label, input) => h("label.check", input, label);

/** `options` are values, or pairs of a value and its text. */
export function select(options, attributes = {}, chosen = undefined) {
  const option = ([value, text = value]) =>
    h("option", { value, selected: value === chosen }, text);
  return h(
    "select",
    attributes,
    options.map((each) => option([each].flat())),
  );
}

/** `columns` are `{name, cell, numeric}`, where `cell` gives a row's content. */
export function table(columns, rows) {
  const kind = (tag, { numeric }) => (numeric ? `${tag}.numeric` : tag);
  const line = (row) =>
    h(
      "tr",
      { "data-key": row.id },
      columns.map((own) => h(kind("td", own), own.cell(row))),
    );
  const names = columns.map((own) => h(kind("th", own), { scope: "col" }, own.name));
  return h("div.scroll", h("table", h("thead", h("tr", names)), h("tbody", rows.map(line))));
}

/** The parts that are there, with dots between them. */
export const dotted = (...parts) =>
  parts.filter(Boolean).map((part, at) => [at > 0 && " · ", part]);
