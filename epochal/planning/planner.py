"""The steps that complete a plan once its columns are chosen. Every kind of job shares them."""

from dataclasses import replace
from typing import Any

from epochal.features.targets import Values
from epochal.limits import Limits
from epochal.model.document import TrainedModel
from epochal.planning import wiring
from epochal.planning.continuation import hold_out_new_rows
from epochal.planning.objective import Objective, last_activation
from epochal.planning.plan import Inputs, Plan
from epochal.planning.recipe import FEWEST_ROWS_TO_VALIDATE, VALIDATION_SHARE, Recipe
from epochal.planning.rows import Rows, class_weights
from epochal.planning.selection import Selection
from epochal.planning.split import Split, Splitter
from epochal.problems import Notice, Problem
from epochal.spec.job import JobSpec, TrainingSpec
from epochal.tables.columns import Array
from gpu_engine import DefinitionError, Network, estimate_memory


def plan_rows(
    inputs: Inputs,
    selection: Selection,
    objective: Objective,
    rows: Rows,
    warnings: list[Notice],
    test: Array | None,
) -> Plan:
    """Split the rows and complete the plan. Rows that `test` marks take no part in it."""
    spec = inputs.spec
    held_out = _validation_setting(spec, len(rows), warnings)
    recipe = Recipe.of(spec, selection, objective, len(rows), held_out)
    split_by = selection.columns[selection.split_by] if selection.split_by else None
    share = 0 if isinstance(held_out, str) else held_out
    splitter = Splitter(spec.training, objective, share, split_by, recipe.members)
    split = splitter.split(rows, spec.folds, test)
    unlearnt: Split | None = split
    if inputs.base and held_out:
        unlearnt = hold_out_new_rows(inputs, splitter, split, rows, warnings)
    split = unlearnt or split
    plan = complete_plan(recipe, inputs.base, split.training_rows(rows), held_out)
    return replace(plan, split=split, warnings=warnings, is_measured=unlearnt is not None)


def complete_plan(
    recipe: Recipe, base: TrainedModel | None, rows: Rows, held_out: float | str
) -> Plan:
    """Choose the network and the training options, and fit the preprocessing to these rows."""
    spec, selection, objective = recipe.spec, recipe.selection, recipe.objective
    if base is None:
        network = (spec.network or recipe.network()).with_outputs(objective.outputs)
        scale = spec.preprocess == "auto"
        preprocessing = wiring.fit_preprocessing(
            network, objective, selection, rows.indices, scale, recipe.binning
        )
        objective = _scale_targets(objective, rows, network) if scale else objective
    else:
        network = (spec.network or base.network.network).with_outputs(objective.outputs)
        preprocessing = base.file.preprocessing
    summary = wiring.check_network(network, preprocessing, objective)
    wiring.check_indices(summary, preprocessing, selection.columns)
    training = _complete(
        spec.training,
        recipe.training(preprocessing.width, rows),
        {"loss": objective.loss, "validation": held_out, "split_by": selection.split_by},
    )
    if training.label_smoothing and objective.loss != "cross_entropy":
        detail = f"`label_smoothing` is for cross_entropy, and the loss is {objective.loss}."
        raise Problem("conflicting_fields", detail, field="training.label_smoothing")
    class_weights(training, objective, rows)  # refuses weights that do not fit the classes
    resolved = _resolved(spec, selection, objective, network, training, recipe.bins)
    return Plan(resolved, selection.uses, [], objective, preprocessing, Split())


def check_limits(plan: Plan, rows: Rows, limits: Limits) -> None:
    training, preprocessing = plan.spec.training, plan.preprocessing
    limits.check_layers(len(plan.summary.layers))
    limits.check_parameters(plan.summary.parameters * training.members)
    limits.check_unpacked(preprocessing.encoded_bytes(rows.columns), "Once encoded, the data")
    shapes = preprocessing.largest_shapes(rows.columns)
    batch = training.model_copy(update={"batch_size": min(training.batch_size, len(rows))})
    try:
        limits.check_arena(estimate_memory(plan.network, shapes, plan.objective.loss, batch))
    except DefinitionError as error:
        raise Problem("unfit_network", str(error), field=error.field) from error


def _validation_setting(spec: JobSpec, rows: int, warnings: list[Notice]) -> float | str:
    training = spec.training
    setting = training.validation
    if training.split_by and not spec.folds and (setting == 0 or isinstance(setting, str)):
        detail = "`split_by` says how to hold rows out, so `validation` must be a share above 0."
        raise Problem("conflicting_fields", detail, field="training.split_by")
    if setting is not None:
        return setting
    if rows >= FEWEST_ROWS_TO_VALIDATE or training.split_by:
        return VALIDATION_SHARE
    detail = f"All {rows} rows are needed for training, so none is left to measure the model on."
    if not spec.folds:
        warnings.append(Notice(code="no_validation", detail=detail))
    return 0.0


def _scale_targets(objective: Objective, rows: Rows, network: Network) -> Objective:
    if objective.task == "classification":
        return objective
    bounded = last_activation(network) != "linear"
    targets = [
        target.scaled(truth, bounded) if isinstance(target, Values) else target
        for target, truth in zip(objective.targets, rows.truths, strict=True)
    ]
    return replace(objective, targets=targets)


def _complete(
    given: TrainingSpec, defaults: dict[str, Any], decided: dict[str, Any]
) -> TrainingSpec:
    chosen = {name: getattr(given, name) for name in given.model_fields_set}
    return TrainingSpec(**dict(given) | defaults | chosen | decided)


def _resolved(
    spec: JobSpec,
    selection: Selection,
    objective: Objective,
    network: Network,
    training: TrainingSpec,
    bins: int,
) -> JobSpec:
    targets = selection.targets
    decided = {
        "target": targets[0] if len(targets) == 1 else targets,
        "task": objective.task,
        "features": selection.features,
        "bins": bins,
        "network": network,
        "training": training,
    }
    return spec.model_copy(update=dict(spec) | decided)
