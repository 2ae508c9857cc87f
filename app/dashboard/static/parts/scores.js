// A model's metrics, each beside what a guess would score.

import { h } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { metricsIn } from "../lib/metrics.js";
import { card, stat, table } from "./layout.js";

const SHOWN_SERIES = 50;
const EXTRA_SPLITS = { later_rows: "the latest rows by", new_groups: "rows with a new" };

/** With a `headline`, that split's figures come first, since the random one's flatter. */
export function scores(figures, isForecast) {
  const { headline } = figures;
  const rowsOf = (name) => `On ${EXTRA_SPLITS[name]} ${figures[name].column}`;
  const others = Object.keys(EXTRA_SPLITS)
    .filter((name) => figures[name] && name !== headline)
    .map((name) => [rowsOf(name), figures[name]]);
  if (headline) others.unshift(["On rows held out at random", figures]);
  return [
    headline && h("p", h("strong", `${rowsOf(headline)}:`)),
    tiles(headline ? figures[headline] : figures, isForecast),
    others.length > 0 && card("Measured another way", breakdown("Rows", others)),
  ];
}

function tiles(figures, isForecast) {
  const guess = isForecast ? "Last season" : "Constant guess";

  function tile({ key, name, format, meaning, lowerIsBetter }) {
    const [own, baseline] = [figures[key], figures.baseline?.[key]];
    const isBetter = lowerIsBetter ? own < baseline : own > baseline;
    const verdict = h(
      isBetter ? "span.better" : "span.worse",
      isBetter ? "beats" : "does not beat",
    );
    const comparison =
      typeof baseline === "number" &&
      h("dd", verdict, ` ${guess.toLowerCase()}: ${format(baseline)}`);
    return stat(name, format(own), comparison, h("dd.muted", meaning));
  }

  const perTarget =
    figures.targets && card("By target", breakdown("Target", Object.entries(figures.targets)));
  const worstFirst = Object.entries(figures.series ?? {}).sort(([, a], [, b]) => b.mase - a.mase);
  const perSeries =
    worstFirst.length > 0 &&
    card(
      "Hardest series",
      h("div.capped", breakdown("Series", worstFirst.slice(0, SHOWN_SERIES))),
    );
  return [h("dl.stats", metricsIn(figures).map(tile)), perTarget, perSeries];
}

/** `rows` are pairs of a name and its figures. */
function breakdown(title, rows) {
  const column = ({ key, name, format }) => ({
    name,
    cell: ([, own]) => format(own[key]),
    numeric: true,
  });
  return table(
    [{ name: title, cell: ([name]) => name }, ...metricsIn(rows[0][1]).map(column)],
    rows,
  );
}

/** What the figures that a job reported were measured on. `job` is null if it is gone. */
export function provenance(figures, isForecast, job) {
  if (!figures.validation_rows) {
    const loss =
      typeof figures.error === "number" ? `Its training loss was ${number(figures.error)}. ` : "";
    const verdict = figures.folds
      ? "Only the folds say how it does on new ones."
      : "Nothing says how it does on new ones.";
    return h("p.notice", `${loss}No rows were held out. ${verdict}`);
  }
  if (job?.spec.training?.refit && job.spec.training.split_by) {
    const rows = count(figures.validation_rows, "held-out row");
    return h("p.muted", `Measured on ${rows}. The served model then trained on those too.`);
  }
  const rows = isForecast
    ? "the end of each series, before the model had trained on it"
    : `${count(figures.validation_rows, "held-out row")}, each answered only by networks that did not train on it`;
  return [
    h("p.muted", `Measured on ${rows}.`),
    job?.sweep_id &&
      h(
        "p.notice",
        "A sweep picks its best trial by these same rows, so expect that one to do a little worse on new ones.",
      ),
  ];
}

export function foldsCard({ folds }) {
  if (!folds) return null;
  const rows = [
    ...folds.each.map((own) => [`Fold ${own.fold}`, own]),
    [h("strong", "Mean"), folds.mean],
    [h("strong", "Standard deviation"), folds.std],
  ];
  return card(
    "Cross-validation",
    h(
      "p.muted",
      `The same recipe, trained ${folds.k} more times and each time scored on other rows.`,
    ),
    breakdown("Fold", rows),
  );
}
