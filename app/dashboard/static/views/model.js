import { layerPicture } from "../charts/layers.js";
import { get, getIfThere, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, modelName, moment, targets } from "../lib/format.js";
import { deleteButton } from "../parts/buttons.js";
import { evaluation } from "../parts/evaluation.js";
import { exportsCard } from "../parts/exports.js";
import { fileAnswers } from "../parts/file-answers.js";
import { badge, card, dotted, heading } from "../parts/layout.js";
import { foldsCard } from "../parts/scores.js";
import { warnings } from "../parts/states.js";
import { tryIt } from "../parts/try-it.js";
import { serveButton, versionsCard } from "../parts/versions.js";

export async function modelView({ id, reload }) {
  const model = await get(path`models/${id}`);
  const { name } = model;
  const [job, datasets, versions, serving] = await Promise.all([
    model.job_id && getIfThere(path`jobs/${model.job_id}`),
    get("datasets", { limit: 25 }),
    name && get("models", { name, limit: 10 }),
    name && getIfThere(path`models/${name}`),
  ]);
  const [datasetId] = [job?.spec.dataset].flat();
  const dataset = datasetId && (await getIfThere(path`datasets/${datasetId}`));
  const outcome = h("div.outcome");
  return [
    heading(
      [
        modelName(model),
        " ",
        name && badge("version", `version ${model.version}`),
        " ",
        model.serving && badge("serving"),
      ],
      summary(model, job, dataset),
      serveButton(model, serving, outcome, reload),
      deleteButton("model", path`models/${model.id}`, "Callers who ask for it will get an error."),
    ),
    outcome,
    // Which version serves may have changed since the job ended.
    warnings(job?.warnings.filter(({ code }) => code !== "not_serving") ?? []),
    name &&
      !model.serving &&
      warnings([
        { detail: `Callers who ask for this name get version ${serving?.version}, not this one.` },
      ]),
    evaluation(model, job, datasets.items),
    foldsCard(model.metrics),
    h("h2.section", "Use it"),
    uses(model, dataset),
    card("Layers", h("p.muted", size(model)), layerPicture(model)),
    versions?.items.length > 1 && versionsCard(model, versions, serving, reload),
  ];
}

function summary(model, job, dataset) {
  const source = model.forecaster
    ? `${count(model.forecaster.horizon, "step")} ahead`
    : `from ${count(model.inputs.length, "column")}`;
  return dotted(
    ["Predicts ", h("strong", targets(model.target)), ` ${source}`],
    dataset && h("a", { href: path`#/datasets/${dataset.id}` }, dataset.name),
    job && h("a", { href: path`#/jobs/${job.id}` }, "Training job"),
    `${model.job_id ? "Trained" : "Imported"} ${moment(model.created_at)}`,
  );
}

function uses(model, dataset) {
  if (model.forecaster) return h("div.pair", fileAnswers(model), exportsCard(model));
  const { form, command } = tryIt(model, dataset);
  return [
    h("div.pair", form, card("Call it", h("p.muted", "The same question, from a shell."), command)),
    h("div.pair", fileAnswers(model), exportsCard(model)),
  ];
}

function size({ members, parameters }) {
  const weights = count(parameters, "weight");
  return members > 1
    ? `The mean of ${members} such networks, each with ${weights}.`
    : `One network with ${weights}.`;
}
