// What each metric is called and means.

import { number, percent } from "./format.js";

const METRICS = [
  { key: "accuracy", name: "Accuracy", format: percent, meaning: "Rows answered correctly" },
  {
    key: "balanced_accuracy",
    name: "Balanced accuracy",
    format: percent,
    meaning: "Every class weighs the same",
  },
  { key: "auc", name: "AUC", format: number, meaning: "1 ranks perfectly, 0.5 by chance" },
  {
    key: "average_precision",
    name: "Average precision",
    format: number,
    meaning: "How well the positive class ranks first",
  },
  {
    key: "log_loss",
    name: "Log loss",
    format: number,
    meaning: "Lower is better",
    lowerIsBetter: true,
  },
  {
    key: "pinball_loss",
    name: "Pinball loss",
    format: number,
    meaning: "The error of a quantile",
    lowerIsBetter: true,
  },
  {
    key: "mase",
    name: "MASE",
    format: number,
    meaning: "The error over each series' usual change",
    lowerIsBetter: true,
  },
  {
    key: "mae",
    name: "Mean error",
    format: number,
    meaning: "MAE, in the target's units",
    lowerIsBetter: true,
  },
  {
    key: "rmse",
    name: "RMSE",
    format: number,
    meaning: "Counts large misses more",
    lowerIsBetter: true,
  },
  { key: "r2", name: "R²", format: number, meaning: "1 is perfect, 0 is the mean" },
];

export const metricsIn = (figures) =>
  METRICS.filter(({ key }) => typeof figures?.[key] === "number");

export const metricName = (key) => METRICS.find((own) => own.key === key)?.name ?? key;

/** The one figure that a list shows. */
export function headline(figures) {
  if (figures?.headline) {
    return `${headline(figures[figures.headline])} on ${figures.headline.replace("_", " ")}`;
  }
  const [first] = metricsIn(figures);
  if (first) return `${first.name} ${first.format(figures[first.key])}`;
  return typeof figures?.error === "number" ? `Training loss ${number(figures.error)}` : "–";
}
