// How good a model is, on its held-out rows or on a dataset, always saying which.

import { bars } from "../charts/bars.js";
import { confusion } from "../charts/matrix.js";
import { scatter } from "../charts/scatter.js";
import { path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { cell, compact, count, moment, number, shorten } from "../lib/format.js";
import { card, select, table } from "./layout.js";
import { provenance, scores } from "./scores.js";
import { failure, loading, showIn, warnings } from "./states.js";

const IMPORTANT_COLUMNS = 12;

export function evaluation(model, job, datasets) {
  const isForecast = Boolean(model.forecaster);
  const evaluate = (source) => post(path`models/${model.id}/evaluate`, source);
  const [body, detail] = [h("div.stack"), h("div.stack")];

  async function onHeldOutRows() {
    // The stored metrics show at once, and stay even if the rows behind them are gone.
    if (model.metrics.validation_rows && !isForecast) {
      showIn(
        detail,
        () => evaluate({ held_out: true }).then(plots, unavailable),
        loading("Scoring the held-out rows…"),
      );
    }
    return [provenance(model.metrics, isForecast, job), scores(model.metrics, isForecast), detail];
  }

  async function onDataset(id) {
    const result = await evaluate({ dataset: id });
    const rows = `Measured on ${count(result.rows, "row")}`;
    const origin =
      [job?.spec.dataset].flat().includes(id) && !isForecast
        ? h(
            "p.notice",
            `${rows} of the dataset that it trained on. Expect it to do worse on new rows.`,
          )
        : h(
            "p.muted",
            `${rows} of this dataset. If it trained on any of them, it looks better here than it is.`,
          );
    return [origin, warnings(result.warnings), scores(result.metrics, isForecast), plots(result)];
  }

  const choices = datasets.map(({ id, name, created_at: time }) => [
    id,
    `${shorten(name, 40)} (${moment(time)})`,
  ]);
  const source = select([["", "Held-out rows"], ...choices], { onchange: show });

  function show() {
    showIn(body, source.value ? () => onDataset(source.value) : onHeldOutRows, loading("Scoring…"));
  }

  show();
  return h(
    "section.stack",
    h(
      "header.heading",
      h("h2", "How good it is"),
      h("label.inline", h("span", "Score on"), source),
    ),
    body,
  );
}

const unavailable = (error) =>
  error.code === "no_held_out_rows" ? warnings([{ detail: error.message }]) : failure(error);

function plots({
  rows,
  confusion_matrix: matrix,
  sample,
  feature_importance: importance,
  worst_rows: worst,
}) {
  const cards = [
    matrix &&
      card(
        "Confusion matrix",
        h("p.muted", "Rows on the diagonal were answered correctly."),
        confusion(matrix),
      ),
    sample &&
      card(
        "Predicted against actual",
        h("p.muted", sampleNote(sample.length, rows)),
        scatter(sample),
      ),
    importance?.length > 1 && importanceCard(importance),
  ];
  return [h("div.pair", cards), worst.length > 0 && worstRows(worst)];
}

const sampleNote = (shown, rows) =>
  `${shown < rows ? `${shown} of the rows, at random. ` : ""}The nearer the diagonal, the better.`;

const roughly = (value) => (Math.abs(value) < 1e3 ? number : compact)(Number(value.toPrecision(2)));

function importanceCard(importance) {
  const entries = importance.slice(0, IMPORTANT_COLUMNS).map((own) => [own.column, own.importance]);
  const rest = importance.length - entries.length;
  return card(
    "Feature importance",
    h("p.muted", "How much the loss rises when a column is shuffled."),
    bars(entries, roughly),
    rest > 0 && h("p.muted", `${count(rest, "more column")} below these.`),
  );
}

function worstRows(rows) {
  const columns = [
    { name: "Row", cell: ({ row }) => row },
    { name: "Actual", cell: ({ expected }) => shorten(cell(expected), 80) },
    { name: "Predicted", cell: ({ predicted }) => shorten(cell(predicted), 80) },
    { name: "Loss", cell: ({ loss }) => number(loss), numeric: true },
  ];
  return h("details.card", h("summary", "The rows that it finds hardest"), table(columns, rows));
}
