import { path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { checkbox, field, select } from "./layout.js";
import { action } from "./states.js";

const TASKS = [
  ["", "Work it out"],
  ["classification", "A class"],
  ["regression", "A number"],
  ["forecast", "Its next values in time"],
];

const MISSING_STEPS = [
  ["", "Work it out"],
  ["interpolate", "Is unknown"],
  ["zero", "Counts as 0"],
  ["closed", "Was closed"],
];

// What a search varies. The service chooses everything else, as it does for a single job.
const SEARCH_SPACE = {
  "training.optimizer.learning_rate": { low: 0.0003, high: 0.03, log: true },
  "training.batch_size": [16, 32, 64, 128],
};

/** `choices()` gives the job's `ignore` and `columns`, and `onTarget` hears of each change of target. */
export function trainForm(dataset, { choices, onTarget }) {
  const names = dataset.columns.map(({ name }) => name);
  const columnSelect = (none, attributes, chosen) =>
    select([["", none], ...names], attributes, chosen);
  const integer = (min, placeholder) => h("input", { type: "number", min, placeholder });

  const target = columnSelect(
    "Choose a column",
    { required: true, onchange: followTarget },
    "output",
  );
  const task = select(TASKS, { onchange: showFieldsOfTask });
  const name = h("input", { maxlength: 100 });
  const promote = h("input", { type: "checkbox" });
  const time = columnSelect(
    "Choose a column",
    { required: true },
    dataset.columns.find(({ type }) => type === "datetime")?.name,
  );
  const horizon = h("input", { type: "number", min: 1, value: 12, required: true });
  const series = columnSelect("There is one series");
  const known = select(names, { multiple: true });
  const missing = select(MISSING_STEPS);
  const splitBy = columnSelect("At random");
  const [epochs, folds, trials] = [
    integer(1, "Chosen from the data"),
    integer(2, "None"),
    integer(2, "No search"),
  ];

  const forecastFields = h(
    "fieldset.stack",
    field("Time column", time),
    field("Steps ahead", horizon),
    field("Series column", series),
    field("Known ahead", known, "Columns such as prices, promotions and holidays."),
    field("A step without a row", missing),
  );
  const splitFields = h(
    "fieldset.stack",
    field(
      "Hold rows out",
      splitBy,
      "By a column of groups, which stay whole, or of dates, whose latest rows are held out.",
    ),
    field(
      "Cross-validation folds",
      folds,
      "Trains once more for each fold, to show how much the score varies.",
    ),
  );

  function followTarget() {
    onTarget(target.value);
    name.defaultValue = suggestedName(dataset.name, target.value); // it shows until the user types
  }

  function showFieldsOfTask() {
    const isForecast = task.value === "forecast";
    forecastFields.hidden = forecastFields.disabled = !isForecast;
    splitFields.hidden = splitFields.disabled = isForecast;
  }

  // JSON leaves out whatever is undefined, and the service then chooses it.
  const text = (control) => control.value || undefined;
  const amount = (control) => Number(control.value) || undefined;

  function job() {
    const common = {
      dataset: dataset.id,
      target: target.value,
      name: name.value.trim() || undefined,
      promote: promote.checked,
    };
    const training = { epochs: amount(epochs) };
    const { ignore, columns } = choices();
    if (task.value === "forecast") {
      return {
        ...common,
        columns,
        training,
        forecast: {
          time: time.value,
          horizon: amount(horizon),
          series: text(series),
          known: [...known.selectedOptions].map(({ value }) => value),
          missing: text(missing),
        },
      };
    }
    return {
      ...common,
      ignore,
      columns,
      task: text(task),
      folds: amount(folds),
      training: { ...training, split_by: text(splitBy) },
    };
  }

  const outcome = h("div.outcome");
  const onsubmit = action(outcome, async () => {
    const [list, body] = trials.value
      ? ["sweeps", { job: job(), space: SEARCH_SPACE, trials: amount(trials) }]
      : ["jobs", job()];
    const { id } = await post(list, body);
    if (outcome.isConnected) location.hash = path`#/${list}/${id}`;
  });

  showFieldsOfTask();
  followTarget();
  return h(
    "form.stack",
    { onsubmit },
    field("Column to predict", target),
    field("Kind of answer", task),
    forecastFields,
    field("Model name", name, "Using a name again adds a version."),
    h(
      "details",
      h("summary", "More options"),
      h(
        "div.stack",
        splitFields,
        field("Epochs", epochs),
        field(
          "Search trials",
          trials,
          "Tries so many learning rates and batch sizes, and keeps the best.",
        ),
        checkbox("Serve it at once, even if the name has another version", promote),
      ),
    ),
    outcome,
    h("button.primary", "Train"),
  );
}

/** With the target in it, so that models that answer different questions do not become versions of one name. */
function suggestedName(filename, target) {
  const words = `${filename.replace(/\.\w+$/, "")} ${target}`.match(/[\p{L}\p{M}\p{N}_]+/gu) ?? [];
  return [...words.join("-")].slice(0, 100).join("");
}
