"""From a request and its data to a plan: every default chosen, every knowable fault refused."""

import math
from dataclasses import dataclass, replace
from typing import Any

from app.brainjs import jobs as brainjs
from app.brainjs.samples import as_samples
from app.features.preprocessing import Preprocessing
from app.features.targets import Values
from app.jobs import recipe, wiring
from app.jobs.continuation import inherit_columns, inherit_training
from app.jobs.objective import Objective, choose_objective, last_activation
from app.jobs.rows import Rows, bind_with_targets, class_weights, hold_out
from app.jobs.selection import ColumnUse, Selection, hints_of, select
from app.jobs.spec import JobSpec, TrainingSpec
from app.jobs.stepwise import with_sequences
from app.limits import Limits
from app.models.document import TrainedModel
from app.problems import Notice, Problem
from app.tables import Table
from app.tables.columns import Array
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
    class_weights: Array | None


def plan_job(
    spec: JobSpec, table: Table, validation: Table | None, base: TrainedModel | None, limits: Limits
) -> Plan:
    plan = prepare(spec, table, validation, base)
    columns = plan.training_rows.columns
    limits.check_parameters(plan.summary.parameters)
    limits.check_unpacked(plan.preprocessing.encoded_bytes(columns), "Once encoded, the data")
    shapes = plan.preprocessing.largest_shapes(columns)
    training = plan.spec.training
    batch = training.model_copy(update={"batch_size": min(training.batch_size, table.rows)})
    try:
        limits.check_arena(estimate_memory(plan.network, shapes, plan.objective.loss, batch))
    except DefinitionError as error:
        raise Problem("unfit_network", str(error), field=error.field) from error
    return plan


def prepare(
    spec: JobSpec, table: Table, validation: Table | None, base: TrainedModel | None
) -> Plan:
    """Plan without regard to limits, as a worker does with a job that was accepted."""
    warnings: list[Notice] = []
    spec = brainjs.translate(spec, table, base)
    if base is None:
        selection = select(spec, table, warnings)
        selection = selection if spec.brainjs else with_sequences(selection, spec.network)
        objective = choose_objective(spec, selection, warnings)
    else:
        spec = spec.model_copy(update={"training": inherit_training(spec.training, base.file)})
        selection, objective = inherit_columns(spec, table, base.file, base.network)
        spec = spec.model_copy(update={"preprocess": base.file.preprocess})

    columns = selection.columns
    if spec.brainjs:
        columns = as_samples(columns, selection.features, objective.targets)
    rows = Rows.with_targets(columns, objective, warnings)
    held_out = _validation_setting(spec.training, len(rows), warnings)
    validation_rows = None
    if not isinstance(held_out, str) and held_out:
        split_by = selection.columns[selection.split_by] if selection.split_by else None
        rows, validation_rows = hold_out(rows, objective, held_out, split_by, spec.training.seed)

    if base is None:
        network = spec.network or recipe.default_network(len(rows), bool(objective.per_step))
        network = network.with_outputs(objective.outputs)
        scale = spec.preprocess == "auto"
        preprocessing = wiring.fit_preprocessing(network, objective, selection, rows.indices, scale)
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
        recipe.default_training(spec, len(rows), inputs),
        {"loss": objective.loss, "validation": held_out, "split_by": selection.split_by},
    )
    return Plan(
        spec=_resolved(spec, selection, objective, network, training),
        columns=selection.uses,
        warnings=warnings,
        objective=objective,
        preprocessing=preprocessing,
        network=network,
        summary=summary,
        training_rows=rows,
        validation_rows=validation_rows,
        class_weights=class_weights(training, objective, rows),
    )


def _validation_setting(training: TrainingSpec, rows: int, warnings: list[Notice]) -> float | str:
    setting = training.validation
    if training.split_by and (setting == 0 or isinstance(setting, str)):
        detail = "`split_by` says how to hold rows out, so `validation` must be a share above 0."
        raise Problem("conflicting_fields", detail, field="training.split_by")
    if setting is not None:
        return setting
    if rows >= recipe.FEWEST_ROWS_TO_VALIDATE or training.split_by:
        return recipe.VALIDATION_SHARE
    detail = f"All {rows} rows are needed for training, so none is left to measure the model on."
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
) -> JobSpec:
    targets = selection.targets
    decided = {
        "target": targets[0] if len(targets) == 1 else targets,
        "task": objective.task,
        "features": selection.features,
        "network": network,
        "training": training,
    }
    return spec.model_copy(update=dict(spec) | decided)
