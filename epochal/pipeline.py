"""The way from a table to an answer: plan, train, predict, evaluate.

The service and `epochal.fit` both call these functions, and so give the same model.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from epochal.evaluation.held_out import no_held_out_rows
from epochal.evaluation.held_out_answer import HeldOutAnswer
from epochal.evaluation.report import Evaluation
from epochal.features.fingerprints import LearntRows
from epochal.features.preprocessing import Preprocessing
from epochal.features.schema import Columns, bind
from epochal.inference.additions import additions_for, with_additions
from epochal.inference.answers import Answer, RowAnswer
from epochal.inference.extras import NO_EXTRAS, Extras
from epochal.inference.placing import Placing, answer_in_place
from epochal.inference.rows import RowReader, names_in
from epochal.kinds import kind_of_job, kind_of_model, kind_of_request
from epochal.limits import Limits
from epochal.memory import reserve
from epochal.model.document import TrainedModel
from epochal.planning.diagnostics import steep_schedule
from epochal.planning.objective import Objective
from epochal.planning.plan import Inputs, Plan
from epochal.planning.planner import check_limits
from epochal.planning.recovery import recover_plan
from epochal.planning.rows import bind_with_targets, learnt_share
from epochal.planning.selection import hints_of
from epochal.problems import Notice, Problem
from epochal.series.first_method import WindowForecaster
from epochal.tables import ReadOptions, Table
from epochal.tables.header import no_rows
from epochal.tables.hints import Hints
from epochal.tables.reading import Cells
from epochal.training.ensemble import Trainer
from epochal.training.extra_splits import extra_spec, with_extra_metrics
from epochal.training.fitting import Fitted
from epochal.training.later_runs import Runs
from epochal.training.refitting import needs_refit
from epochal.training.sizing import memory_of_job
from gpu_engine import Diverged

_DEFAULT_LIMITS, ROW_HINTS = Limits(), Hints()


def plan_job(inputs: Inputs, limits: Limits | None) -> Plan:
    """Choose every default, and refuse whatever can be known to fail.

    A job that was accepted earlier is planned without `limits`.
    """
    kind = kind_of_request(inputs)
    plan = kind.plan(inputs)
    rows = kind.rows(plan, inputs)
    if limits is not None:
        check_limits(plan, rows.training, limits)
    found = steep_schedule(plan.spec.training, len(rows.training)) + kind.diagnose(plan, rows)
    return replace(plan, warnings=plan.warnings + found)


def up_to_date(plan: Plan, inputs: Inputs) -> Plan:
    """A forecast that an earlier release planned is planned again, for today's method."""
    return plan_job(inputs, None) if isinstance(plan.forecaster, WindowForecaster) else plan


def reserve_for_job(plan: Plan, inputs: Inputs, *, on_cpu: bool) -> None:
    """Reserve at once the memory that `train_job` or `train_fold` will take."""
    rows = kind_of_job(plan.spec).rows(plan, inputs)
    for what, size in memory_of_job(plan, rows, on_cpu=on_cpu).items():
        reserve(size, what)


def plan_fold(plan: Plan, inputs: Inputs, fold: int) -> Plan:
    """The job's plan, with its preprocessing fitted again without the rows that the fold tests."""
    assert plan.split.folds is not None
    return kind_of_job(plan.spec).plan(inputs._replace(spec=plan.spec), plan.split.folds == fold)


def train_fold(fold_plan: Plan, inputs: Inputs, trainer: Trainer) -> Fitted:
    """Its metrics are those on its test rows."""
    kind = kind_of_job(fold_plan.spec)
    rows = kind.rows(fold_plan, inputs)
    fitted = kind.train(fold_plan, rows, inputs.base, trainer)
    return fitted.with_metrics(kind.score_fold(fitted.model, rows))


def train_job(
    plan: Plan, inputs: Inputs, trainer: Trainer, folds: list[dict[str, Any]] | None = None
) -> Fitted:
    """`folds` has the metrics of each of the job's folds, with its number as `fold`."""
    kind, warnings = kind_of_job(plan.spec), inputs.table.summary.warnings + plan.warnings
    summary = kind.summarize_folds(folds) if folds else {}
    if best_fold := summary.get("best_fold"):
        plan = plan_fold(plan, inputs, best_fold)
    rows = kind.rows(plan, inputs)
    runs = Runs(plan, len(rows.training), trainer)
    fitted = kind.train(plan, rows, inputs.base, runs.first())
    for name in plan.extra_splits:
        fitted = _measure_extra_split(fitted, name, plan, inputs, runs.extra_split())
    if needs_refit(plan):
        plan = kind.plan_refit(plan, inputs, fitted)
        rows = kind.rows(plan, inputs)
        fitted = kind.as_served(kind.train(plan, rows, inputs.base, runs.refit()), fitted, rows)
    if folds:
        fitted = fitted.with_metrics(fitted.metrics | {"folds": summary})
    model = fitted.model.with_fields(
        warnings=warnings + fitted.warnings,
        learnt_rows=kind.learnt_rows(plan, rows, inputs.base),
        id_columns=[column.name for column in plan.columns if column.use == "id"],
        profile=kind.profile(plan, rows),
        metadata=inputs.spec.metadata,
    )
    return replace(fitted, model=model)


def _measure_extra_split(
    fitted: Fitted, name: str, plan: Plan, inputs: Inputs, trainer: Trainer
) -> Fitted:
    kind = kind_of_job(plan.spec)
    try:
        extra_plan = kind.plan(inputs._replace(spec=extra_spec(plan)), getattr(plan.split, name))
        rows = kind.rows(extra_plan, inputs)
        model = kind.train(extra_plan, rows, None, trainer).model
    except (Problem, Diverged) as error:  # which is no reason to lose the job's own model
        warning = Notice(code="not_measured", detail=f"`metrics.{name}` is left out. {error}")
        return replace(fitted, warnings=[*fitted.warnings, warning])
    return with_extra_metrics(fitted, name, plan.extra_splits[name], model, rows)


def predict_rows(
    model: TrainedModel,
    rows: list[Any] | None,
    limits: Limits = _DEFAULT_LIMITS,
    hints: Hints = ROW_HINTS,
    extras: Extras = NO_EXTRAS,
) -> Answer:
    """Answer for rows as JSON has them. A forecast needs none."""
    file = model.file
    kind = kind_of_model(file)
    if rows is None or not (rows or kind.answers_each_row):
        return kind.answer_without_rows(model, limits, extras)
    if not rows:
        empty = [np.empty((0, len(target.names))) for target in file.targets]
        answer = RowAnswer(file.task, file.targets, empty, [])
        return with_additions(answer, additions_for(model, extras, 0, limits), model, {}, limits)
    warnings: list[Notice] = []
    columns = RowReader(file.inputs_among(names_in(rows))).read(rows, hints, limits, warnings)
    return predict_bound(model, columns, warnings, limits, extras)


def predict_cells(
    model: TrainedModel,
    cells: Cells,
    options: ReadOptions,
    limits: Limits,
    extras: Extras = NO_EXTRAS,
) -> Answer:
    """Answer for what was read of a file or a frame."""
    cells.page.refuse_faults()
    hints = Hints(options, delimiter=cells.reading.delimiter)
    if cells.rows:
        return predict_rows(model, cells.rows, limits, hints, extras)
    if not cells.columns:
        if cells.rows is not None and model.file.history:
            return predict_rows(model, None, limits, extras=extras)
        raise no_rows()
    columns, warnings = {column.name: column for column in cells.columns}, list(cells.warnings)
    bound = bind(model.file.inputs_among(columns), columns, hints, warnings)
    return predict_bound(model, bound, warnings, limits, extras)


def predict_without_rows(
    model: TrainedModel, limits: Limits, extras: Extras, placing: Placing
) -> Answer:
    """A forecast from the end of its training data. Other models refuse."""
    answer = predict_rows(model, None, limits, extras=extras)
    _refuse_placing(placing)
    return answer


def _refuse_placing(placing: Placing) -> None:
    if placing.keep or placing.on_error == "report":
        field = "keep" if placing.keep else "on_error"
        detail = f"A forecast answers for times to come, not for each row. Leave `{field}` out."
        raise Problem("conflicting_fields", detail, field=field)


def predict_in_place(
    model: TrainedModel,
    cells: Cells,
    options: ReadOptions,
    limits: Limits,
    extras: Extras,
    placing: Placing,
) -> Answer:
    """As `predict_cells`, with each answer beside its row's number and id."""
    if not kind_of_model(model.file).answers_each_row:
        _refuse_placing(placing)
        return predict_cells(model, cells, options, limits, extras)

    def answer(rows: Cells, extras: Extras) -> RowAnswer:
        found = (
            predict_cells(model, rows, options, limits, extras)
            if len(rows)
            else predict_rows(model, [], limits, extras=extras)
        )
        assert isinstance(found, RowAnswer)
        return found

    ways = partial(answer, extras=extras), partial(answer, extras=NO_EXTRAS)
    return answer_in_place(model.file, cells, placing, limits, *ways)


def predict_bound(
    model: TrainedModel,
    columns: Columns,
    warnings: list[Notice],
    limits: Limits,
    extras: Extras = NO_EXTRAS,
) -> Answer:
    """Answer for columns that were bound to the model's input schema."""
    return kind_of_model(model.file).answer(model, columns, warnings, limits, extras)


def evaluate(
    model: TrainedModel, columns: Columns, hints: Hints, limits: Limits, *, explain: bool = True
) -> Evaluation:
    """`explain` adds the features' importance, which takes most of the time."""
    return kind_of_model(model.file).evaluate(model, columns, hints, limits, explain)


def share_learnt(model: TrainedModel, table: Table) -> float:
    """How much of the table the model is known to have trained on."""
    file = model.file
    return _overlap(file.learnt_rows, file.preprocessing, Objective.of(model), table)


def share_to_learn(plan: Plan, inputs: Inputs, table: Table) -> float:
    """As `share_learnt`, for the model that the plan will give."""
    kind = kind_of_job(plan.spec)
    learnt = kind.learnt_rows(plan, kind.rows(plan, inputs), inputs.base)
    return _overlap(learnt, plan.preprocessing, plan.objective, table)


def _overlap(
    learnt: LearntRows | None, preprocessing: Preprocessing, objective: Objective, table: Table
) -> float:
    if learnt is None:
        return 0
    bound = bind_with_targets(preprocessing, objective, table.columns, hints_of(table))
    return learnt_share(learnt, preprocessing, objective, bound)


def answer_held_out(model: TrainedModel, inputs: Inputs, plan: Plan | None) -> HeldOutAnswer:
    """The answers that `score_held_out` scores."""
    if plan is None:
        score_held_out(model, inputs, None)  # which refuses if the rows cannot be found again
        plan = recover_plan(inputs, model)
    held_out = kind_of_model(model.file).held_out(model, plan, inputs)
    is_apart = isinstance(plan.spec.training.validation, str)
    return HeldOutAnswer.of(held_out, (is_apart and inputs.validation) or inputs.table)


def score_held_out(model: TrainedModel, inputs: Inputs, plan: Plan | None) -> Evaluation:
    """Score the rows that the model's job held out. An old job may have no stored `plan`."""
    kind = kind_of_model(model.file)
    if plan is not None:
        return kind.evaluate_held_out(model, plan, inputs)
    evaluation = kind.evaluate_held_out(model, recover_plan(inputs, model), inputs)
    # On any other rows, the model would not score what its job reported.
    name = "rmse" if model.file.task == "regression" else "log_loss"
    found, reported = evaluation.metrics[name] or 0, model.file.metrics[name] or 0
    if not math.isclose(found, reported, rel_tol=1e-3, abs_tol=1e-6):
        raise no_held_out_rows("an earlier release trained it, and its rows cannot be found again")
    return evaluation
