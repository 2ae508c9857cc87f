// Asking a model about a whole file.

import { call, download, request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { cell, count, number } from "../lib/format.js";
import { card, table } from "./layout.js";
import { action, showIn, warnings } from "./states.js";
import { fileSender } from "./upload.js";

const SHOWN_ROWS = 50;
const COVERAGE = 0.8;

export function fileAnswers(model) {
  const { forecaster } = model;
  const interval = forecaster?.widths && COVERAGE; // older models have no intervals
  const ask = async (question) => ({ question, ...(await call("POST", "predict", question)) });
  const show = ({ question, predictions, rows, warnings: notices }) => [
    warnings(notices),
    h("div.capped", table(columnsOf(model, rows), [...predictions.slice(0, SHOWN_ROWS).entries()])),
    saveButton(question, predictions.filter((prediction) => prediction !== null).length),
  ];
  const fromTraining = h("div.stack");
  if (interval) {
    showIn(fromTraining, () => ask({ json: { model: model.id, interval } }).then(show));
  }
  const sender = fileSender({
    prompt: forecaster ? "Drop the series so far" : "Drop a file of new rows",
    hint:
      forecaster &&
      `From its last ${count(forecaster.window, "step")}, the model gives the next ${forecaster.horizon}`,
    send(file, options) {
      fromTraining.remove();
      return ask({ file, query: { ...options, model: model.id, interval } });
    },
    show,
  });
  return card(forecaster ? "Forecast" : "Predict for a file", interval && fromTraining, sender);
}

function columnsOf({ forecaster, target }, rows) {
  if (!forecaster) {
    return [
      { name: "Row", cell: ([at]) => rows[at] },
      { name: "Prediction", cell: ([, prediction]) => cell(prediction) },
    ];
  }
  return [
    forecaster.series && { name: forecaster.series.name, cell: ([, step]) => cell(step.series) },
    { name: forecaster.time.name, cell: ([, step]) => cell(step.time) },
    { name: target, cell: ([, step]) => number(step.value), numeric: true },
    forecaster.widths && {
      name: `${100 * COVERAGE}% interval`,
      cell: ([, step]) => `${number(step.lower)} to ${number(step.upper)}`,
      numeric: true,
    },
  ].filter(Boolean);
}

/** The service writes the CSV, since it knows what a spreadsheet would run as a formula. */
function saveButton(question, rows) {
  const outcome = h("div.outcome");
  const onclick = action(outcome, async () => {
    const response = await request("POST", "predict", { ...question, accept: "text/csv" });
    const source = question.file?.name.replace(/\.\w+$/, "");
    await download(response, source ? `${source}-predictions.csv` : "forecast.csv");
  });
  return [
    h("div.actions", h("button", { onclick }, `Save ${count(rows, "answer")} as CSV`)),
    outcome,
  ];
}
