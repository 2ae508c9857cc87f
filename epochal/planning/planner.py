"""The steps that complete a plan once its columns are chosen. Every kind of job shares them."""

from dataclasses import replace
from typing import Any

from epochal.limits import Limits
from epochal.model.document import TrainedModel
from epochal.planning import wiring
from epochal.planning.continuation import hold_out_new_rows
from epochal.planning.extra_splits import with_extra_splits
from epochal.planning.objective import Objective, check_counts, last_activation
from epochal.planning.plan import Inputs, Plan
from epochal.planning.recipe import FEWEST_ROWS_TO_VALIDATE, VALIDATION_SHARE, Recipe
from epochal.planning.rows import Rows, class_weights
from epochal.planning.selection import Selection, splits_as_time
from epochal.planning.split import Split, Splitter
from epochal.planning.target_scale import find_wild_rows, scale_targets, widen_targets
from epochal.problems import Notice, Problem
from epochal.spec.job import JobSpec, TrainingSpec
from epochal.tables.columns import Array
from gpu_engine import DefinitionError, Network, Quantile, estimate_memory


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
    wild = None
    if (
        _drops_outliers(spec, objective)
        and (is_wild := find_wild_rows(objective, selection.features, rows, warnings)).any()
    ):
        wild, rows = rows.over_table(is_wild), rows.where(~is_wild)
    held_out = _validation_setting(spec, len(rows), warnings)
    recipe = Recipe.of(spec, selection, objective, len(rows), held_out)
    split_by = selection.columns[selection.split_by] if selection.split_by else None
    share = 0 if isinstance(held_out, str) else held_out
    splitter = Splitter(spec.training, objective, share, split_by, recipe.members)
    split = splitter.split(rows, spec.folds, test)
    unlearnt: Split | None = split
    if inputs.base and held_out:
        unlearnt = hold_out_new_rows(inputs, splitter, split, rows, warnings)
    split = (unlearnt or split).leaving_out(wild)
    plan = complete_plan(recipe, inputs.base, split.training_rows(rows), held_out)
    plan = replace(plan, split=split, warnings=warnings, is_measured=unlearnt is not None)
    return plan if inputs.base or test is not None else with_extra_splits(plan, selection, rows)


def complete_plan(
    recipe: Recipe, base: TrainedModel | None, rows: Rows, held_out: float | str
) -> Plan:
    """Choose the network and the training options, and fit the preprocessing to these rows."""
    spec, selection, objective = recipe.spec, recipe.selection, recipe.objective
    # With another loss than ours, the answers are not meant to be means.
    is_ours = spec.network is None and spec.training.loss is None
    transforms = spec.training.given_or("transform_target", is_ours and _scales(spec, objective))
    check_counts(objective, rows.truths, transforms)
    if base is None:
        network = (spec.network or recipe.network()).with_outputs(objective.outputs)
        scale = spec.preprocess == "auto"
        preprocessing = wiring.fit_preprocessing(
            network, objective, selection, rows.indices, scale, recipe.binning
        )
        if _scales(spec, objective):
            bounded = last_activation(network) != "linear"
            objective = scale_targets(objective, rows, preprocessing, bounded, transforms)
    else:
        network = (spec.network or base.network.network).with_outputs(objective.outputs)
        preprocessing, objective = base.file.preprocessing, widen_targets(objective, rows)
    summary = wiring.check_network(network, preprocessing, objective)
    wiring.check_indices(summary, preprocessing, selection.columns)
    training = _complete(
        spec.training,
        recipe.training(preprocessing.width, rows),
        {
            "loss": objective.loss,
            "validation": held_out,
            **_split_options(spec.training, selection),
            "transform_target": transforms,
            "drop_outliers": _drops_outliers(spec, objective),
        },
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
    encoded = preprocessing.encoded_bytes(rows.columns)
    limits.check_unpacked_elsewhere(encoded, "Once encoded, the data")
    limits.check_arena(arena_bytes(plan, rows))


def arena_bytes(plan: Plan, rows: Rows) -> int:
    training, shapes = plan.spec.training, plan.preprocessing.largest_shapes(rows.columns)
    batch = training.model_copy(update={"batch_size": min(training.batch_size, len(rows))})
    try:
        return estimate_memory(plan.network, shapes, plan.objective.loss, batch)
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


def _split_options(training: TrainingSpec, selection: Selection) -> dict[str, Any]:
    if selection.split_by is None:
        return {"split_by": None, "split_as": None}
    is_by_time = splits_as_time(training, selection.columns[selection.split_by])
    return {
        "split_by": selection.split_by,
        "split_as": "time" if is_by_time else "groups",
        "refit": training.given_or("refit", is_by_time),
    }


def _scales(spec: JobSpec, objective: Objective) -> bool:
    return objective.task == "regression" and spec.preprocess == "auto"


def _drops_outliers(spec: JobSpec, objective: Objective) -> bool:
    # No value can decide a quantile's loss, and leaving out the highest would lower the quantile.
    by_default = _scales(spec, objective) and not isinstance(objective.loss, Quantile)
    return spec.training.given_or("drop_outliers", by_default)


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
