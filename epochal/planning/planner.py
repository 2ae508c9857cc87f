"""From a request and its data to a plan: every default chosen, every knowable fault refused."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from epochal.features.preprocessing import Preprocessing
from epochal.features.targets import Values
from epochal.kinds.brainjs import translation as brainjs
from epochal.kinds.brainjs.samples import as_samples
from epochal.kinds.forecast.windows import Windows, make_windows
from epochal.limits import Limits
from epochal.model.document import TrainedModel
from epochal.planning import recipe, wiring
from epochal.planning.continuation import inherit_columns, inherit_training
from epochal.planning.diagnostics import doubts, steep_schedule
from epochal.planning.objective import Objective, choose_objective, last_activation
from epochal.planning.rows import (
    Rows,
    bind_with_targets,
    class_weights,
    fold_of_rows,
    hold_out,
    member_masks,
)
from epochal.planning.selection import ColumnUse, Selection, hints_of, select
from epochal.planning.stepwise import with_sequences
from epochal.problems import Notice, Problem
from epochal.spec.job import JobSpec, TrainingSpec
from epochal.tables import Table
from epochal.tables.columns import Array, Column
from gpu_engine import DefinitionError, Network, Summary, estimate_memory


@dataclass(frozen=True)
class Plan:
    spec: JobSpec  # with nothing left to a default: planning it again gives itself
    columns: list[ColumnUse]
    warnings: list[Notice]
    objective: Objective
    preprocessing: Preprocessing
    network: Network
    summary: Summary
    training_rows: Rows
    validation_rows: Rows | None
    member_masks: list[Array] | None  # in its place: the training rows that each member holds out
    test_rows: Rows | None  # of a fold: nothing else in the plan was fitted to them
    class_weights: Array | None
    windows: Windows | None = None  # of a forecast, whose rows these then are


class _Split(NamedTuple):
    training: Rows
    validation: Rows | None = None
    member_masks: list[Array] | None = None
    test: Rows | None = None


def plan_job(
    spec: JobSpec, table: Table, validation: Table | None, base: TrainedModel | None, limits: Limits
) -> Plan:
    plan = prepare(spec, table, validation, base)
    columns = plan.training_rows.columns
    limits.check_layers(len(plan.summary.layers))
    limits.check_parameters(plan.summary.parameters * plan.spec.training.members)
    limits.check_unpacked(plan.preprocessing.encoded_bytes(columns), "Once encoded, the data")
    shapes = plan.preprocessing.largest_shapes(columns)
    training = plan.spec.training
    batch = training.model_copy(update={"batch_size": min(training.batch_size, table.rows)})
    try:
        limits.check_arena(estimate_memory(plan.network, shapes, plan.objective.loss, batch))
    except DefinitionError as error:
        raise Problem("unfit_network", str(error), field=error.field) from error
    rows, features = plan.training_rows, [column.name for column in plan.preprocessing.columns]
    found = steep_schedule(training, len(rows))
    if not (plan.spec.brainjs or plan.windows):
        has_masks = bool(plan.member_masks)
        found += doubts(plan.objective, features, rows, plan.validation_rows, has_masks)
    return replace(plan, warnings=plan.warnings + found)


def prepare(
    spec: JobSpec,
    table: Table,
    validation: Table | None,
    base: TrainedModel | None,
    fold: int | None = None,
) -> Plan:
    """Plan without regard to limits, as a worker does with a job that was accepted.

    With `fold`, the rows that this fold tests are set aside before anything is fitted.
    """
    if base and (spec.forecast or base.file.forecaster):
        detail = "A forecast cannot go on from a model. Train a new one on the longer series."
        raise Problem("conflicting_fields", detail, field="from_model")
    if spec.forecast:
        windows = make_windows(spec, spec.forecast, table)
        plan = prepare(windows.spec, windows.table, windows.validation, None)
        spec = windows.resolved(spec, plan.spec)
        return replace(
            plan, spec=spec, columns=windows.uses, warnings=windows.warnings, windows=windows
        )
    warnings: list[Notice] = []
    spec = brainjs.translate(spec, table, base)
    if base is None:
        selection = select(spec, table, warnings)
        selection = selection if spec.brainjs else with_sequences(selection, spec.network)
        objective = choose_objective(spec, selection, warnings)
    else:
        spec = spec.model_copy(update={"training": inherit_training(spec.training, base.file)})
        selection, objective = inherit_columns(spec, table, base.file, base.network)
        spec = spec.model_copy(update={"preprocess": base.file.preprocess, "bins": base.file.bins})

    columns = selection.columns
    if spec.brainjs:
        columns = as_samples(columns, selection.features, objective.targets)
    rows = Rows.with_targets(columns, objective, warnings)
    held_out = _validation_setting(spec, len(rows), warnings)
    chosen = recipe.Recipe.of(spec, selection, objective, len(rows), held_out)
    split_by = selection.columns[selection.split_by] if selection.split_by else None
    share = 0 if isinstance(held_out, str) else held_out
    split = _split(spec, rows, objective, share, split_by, chosen.members, fold)
    rows, validation_rows = split.training, split.validation

    if base is None:
        network = (spec.network or chosen.network()).with_outputs(objective.outputs)
        scale = spec.preprocess == "auto"
        preprocessing = wiring.fit_preprocessing(
            network, objective, selection, rows.indices, scale, chosen.binning
        )
        objective = _scale_targets(objective, rows, network) if scale else objective
    else:
        network = (spec.network or base.network.network).with_outputs(objective.outputs)
        preprocessing = base.file.preprocessing
    summary = wiring.check_network(network, preprocessing, objective)
    wiring.check_indices(summary, preprocessing, selection.columns)
    if isinstance(held_out, str):
        validation_rows = _rows_of_dataset(validation, preprocessing, objective)

    inputs = sum(math.prod(filter(None, shape)) for shape in preprocessing.shapes.values())
    if spec.brainjs:
        options = brainjs.with_sizes(spec.brainjs, inputs, objective.outputs)
        spec = spec.model_copy(update={"brainjs": options})
    training = _complete(
        spec.training,
        chosen.training(inputs),
        {"loss": objective.loss, "validation": held_out, "split_by": selection.split_by},
    )
    if training.label_smoothing and objective.loss != "cross_entropy":
        detail = f"`label_smoothing` is for cross_entropy, and the loss is {objective.loss}."
        raise Problem("conflicting_fields", detail, field="training.label_smoothing")
    return Plan(
        spec=_resolved(spec, selection, objective, network, training, chosen.bins),
        columns=selection.uses,
        warnings=warnings,
        objective=objective,
        preprocessing=preprocessing,
        network=network,
        summary=summary,
        training_rows=rows,
        validation_rows=validation_rows,
        member_masks=split.member_masks,
        test_rows=split.test,
        class_weights=class_weights(training, objective, rows),
    )


def _split(
    spec: JobSpec,
    rows: Rows,
    objective: Objective,
    share: float,
    split_by: Column | None,
    members: int,
    fold: int | None,
) -> _Split:
    shared_seed = 0 if spec.brainjs else spec.training.split_seed  # its seed is for the weights
    seed = spec.training.seed if shared_seed is None else shared_seed

    def validated(rows: Rows) -> _Split:
        if not share:
            return _Split(rows)
        if members > 1 and split_by is None and shared_seed is None:
            return _Split(rows, member_masks=member_masks(rows, objective, share, seed, members))
        return _Split(*hold_out(rows, objective, share, split_by, seed))

    if spec.folds is None:
        return validated(rows)
    folds = fold_of_rows(rows, objective, spec.folds, split_by, seed)
    if fold is not None:
        return validated(rows.where(folds != fold))._replace(test=rows.where(folds == fold))
    for each in range(1, spec.folds + 1):  # so that no fold finds this out only when it runs
        try:
            validated(rows.where(folds != each))
        except Problem as problem:
            problem.detail = f"Without the rows that fold {each} tests: {problem.detail}"
            raise
    return validated(rows)


def _validation_setting(spec: JobSpec, rows: int, warnings: list[Notice]) -> float | str:
    training = spec.training
    setting = training.validation
    if training.split_by and not spec.folds and (setting == 0 or isinstance(setting, str)):
        detail = "`split_by` says how to hold rows out, so `validation` must be a share above 0."
        raise Problem("conflicting_fields", detail, field="training.split_by")
    if setting is not None:
        return setting
    if rows >= recipe.FEWEST_ROWS_TO_VALIDATE or training.split_by:
        return recipe.VALIDATION_SHARE
    detail = f"All {rows} rows are needed for training, so none is left to measure the model on."
    if not spec.folds:
        warnings.append(Notice(code="no_validation", detail=detail))
    return 0.0


def _rows_of_dataset(
    validation: Table | None, preprocessing: Preprocessing, objective: Objective
) -> Rows:
    field = "training.validation"
    if validation is None:
        detail = "The model in `from_model` was validated on a dataset. Give `validation` again."
        raise Problem("conflicting_fields", detail, field=field)
    try:
        columns = bind_with_targets(
            preprocessing, objective, validation.columns, hints_of(validation)
        )
        return Rows.with_targets(columns, objective, [])
    except Problem as problem:
        problem.detail, problem.field = f"In the validation dataset: {problem.detail}", field
        raise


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
