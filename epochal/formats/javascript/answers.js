/**
 * Answer as the service's /predict does: {model_id, predictions, probabilities, warnings}.
 * A row is an object of columns or, for a model with one column, that column's bare value.
 */
export function predict(rows) {
  if (!Array.isArray(rows)) throw new Refusal("invalid_request", "predict takes a list of rows.");
  const warnings = new Map();
  const gaps = new Map(MODEL.columns.map((column) => [column, []]));
  const decoded = Array.from(rows, (row, at) => decodeRow(row, at + 1, warnings, gaps));
  const answer = { model_id: MODEL.id, predictions: byTarget(decoded, predictionOf) };
  if (MODEL.isClassification) {
    answer.probabilities = byTarget(decoded, (target, shares) => named(target.names, shares));
  }
  if (MODEL.hasLikely) {
    answer.likely = byTarget(decoded, ({ keys }, own) => keys?.[largest(own)] ?? largest(own));
  }
  return { ...answer, warnings: [...warnings.values(), ...gapWarnings(gaps, rows.length)] };
}

/** The prediction for one row. For a brain.js model, this is what `toFunction` gives. */
export const run = (row) => predict([row]).predictions[0];

/** A row that cannot be answered. `code`, `row` and `column` are as in the service's errors. */
export class Refusal extends Error {
  constructor(code, detail, row, column) {
    super(detail);
    Object.assign(this, { name: "Refusal", code, detail, row, column });
  }
}

let members;

/** For each target, the row's probabilities or values: a list of them, with one for each step. */
function decodeRow(row, number, warnings, gaps) {
  members ??= WEIGHTS.map((weights) => weights.map(unpack));
  const cells = readRow(row, number, warnings, gaps);
  const inputs = encode(cells);
  const total = members
    .map((weights) => map(Math.fround, network(inputs, weights)[0]))
    .reduce((sum, outputs) => map((a, b) => Math.fround(a + b), sum, outputs));
  return decode(map((sum) => Math.fround(sum / members.length), total)).map(({ shape, data }) => {
    if (!data.every(Number.isFinite)) {
      const detail = `Row ${number} has numbers so large that the network's answer overflows.`;
      throw new Refusal("out_of_range", detail, number);
    }
    return nested([...data], [data.length / shape.at(-1), shape.at(-1)]);
  });
}

function byTarget(decoded, answerOf) {
  const names = MODEL.targets.map((target) => target.name);
  return decoded.map((row) => {
    const answers = MODEL.targets.map((target, at) => {
      const steps = row[at].map((numbers) => answerOf(target, numbers));
      return MODEL.isPerStep ? steps : steps[0];
    });
    return answers.length === 1 ? answers[0] : named(names, answers);
  });
}

function predictionOf({ classes, weights, tags, threshold, keys, shape }, numbers) {
  if (tags) return tags.filter((_, at) => numbers[at] > threshold);
  if (classes) return classes[largest(numbers.map((share, at) => share * (weights?.[at] ?? 1)))];
  return keys ? named(keys, numbers) : nested(numbers, shape);
}

function nested(numbers, [extent, ...rest]) {
  if (extent === undefined) return numbers[0];
  const size = numbers.length / extent;
  return Array.from({ length: extent }, (_, at) =>
    nested(numbers.slice(at * size, (at + 1) * size), rest),
  );
}

const named = (names, values) => Object.fromEntries(names.map((name, at) => [name, values[at]]));
const largest = (numbers) => numbers.reduce((best, n, at) => (n > numbers[best] ? at : best), 0);
