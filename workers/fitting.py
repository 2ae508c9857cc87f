"""Training one planned job: from its table to a model that is known to load and predict."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from app.features import metrics
from app.jobs.planning import Plan, prepare
from app.jobs.rows import Rows
from app.jobs.spec import JobSpec
from app.limits import Limits
from app.models.document import ModelFile, TrainedModel
from app.problems import Notice, Problem
from app.tables import Table
from gpu_engine import Backend, Examples, Model, Progress, train

_CHECKED_ROWS = 64


@dataclass(frozen=True)
class Fitted:
    model: TrainedModel
    metrics: dict[str, Any]
    stop_reason: str
    warnings: list[Notice]  # those that training brought; the plan has its own
    progress: Progress  # the last that was reported


def fit(
    spec: JobSpec,
    table: Table,
    validation: Table | None,
    base: TrainedModel | None,
    backend: Backend | None,
    on_progress: Callable[[Progress], None],
) -> Fitted:
    plan = prepare(spec, table, validation, base)
    training = plan.spec.training
    if base is None:
        shapes = plan.preprocessing.shapes
        start = Model.create(plan.network, shapes, plan.objective.loss, training.seed)
    else:
        start = replace(base.network, network=plan.network, loss=plan.objective.loss)
    examples = _examples(plan, plan.training_rows)
    held_out = None if plan.validation_rows is None else _examples(plan, plan.validation_rows)
    latest: list[Progress] = []

    def report(progress: Progress) -> None:
        latest[:] = [progress]
        on_progress(progress)

    outcome = train(start, training, examples, held_out, backend=backend, on_progress=report)
    figures: dict[str, Any] = {
        "error": outcome.error,
        "epochs": outcome.epochs,
        "best_epoch": outcome.best_epoch,
        "training_rows": len(plan.training_rows),
        "validation_rows": 0,
    }
    if plan.spec.brainjs:
        figures["iterations"] = outcome.epochs
    file = ModelFile(
        task=plan.objective.task,
        preprocess=plan.spec.preprocess,
        preprocessing=plan.preprocessing,
        targets=plan.objective.targets,
        per_step=plan.objective.per_step,
        training=training,
        brainjs=plan.spec.brainjs,
        metrics={},
        networks=[outcome.model.to_document()],
    )
    if plan.validation_rows is not None and held_out is not None:
        figures |= _score(plan, TrainedModel(file, outcome.model), plan.validation_rows, held_out)
    file = file.model_copy(update={"metrics": metrics.json_safe(figures)})
    model = TrainedModel(file, outcome.model)
    _check_export(model, plan)
    return Fitted(model, file.metrics, outcome.stop_reason, _doubts(file.metrics), latest[0])


def _examples(plan: Plan, rows: Rows) -> Examples:
    shape = tuple(filter(None, plan.summary.output_shape))
    weights = plan.class_weights
    if weights is not None:
        weights = weights[rows.classes(plan.objective)]
    targets = rows.outputs(plan.objective, shape)
    return replace(rows.inputs(plan.preprocessing), targets=targets, weights=weights)


def _score(plan: Plan, model: TrainedModel, rows: Rows, examples: Examples) -> dict[str, Any]:
    task, targets = plan.objective.task, plan.objective.targets
    decoded = model.predict(examples)
    scores = metrics.report(task, targets, plan.training_rows.truths, rows.truths, decoded)
    return {"validation_rows": len(rows), **scores}


def _check_export(model: TrainedModel, plan: Plan) -> None:
    """Load the model's JSON again, and see that it answers the same from the same cells."""
    limits = Limits(max_parameters=max(1, plan.summary.parameters))
    loaded = TrainedModel.from_json(model.to_json(), limits)
    rows = plan.training_rows.where(np.arange(min(_CHECKED_ROWS, len(plan.training_rows))))
    before, after = (each.predict(rows.inputs(each.file.preprocessing)) for each in (model, loaded))
    if not all(np.allclose(a, b, rtol=1e-6, atol=0) for a, b in zip(before, after, strict=True)):
        detail = "The trained model gave other answers once saved and loaded, so it was not kept."
        raise Problem("export_mismatch", detail, status=500)


def _doubts(figures: dict[str, Any]) -> list[Notice]:
    name = "rmse" if "rmse" in figures else "log_loss"
    own, guess = figures.get(name), figures.get("baseline", {}).get(name)
    # The best epoch was chosen on these rows, so a small lead on few of them is luck.
    if own is None or guess is None or own < guess * (0.99 - 2 / figures["validation_rows"]):
        return []
    if figures.get("balanced_accuracy", 0) > 0.1 + figures["baseline"].get("balanced_accuracy", 0):
        return []
    detail = (
        f"On the validation rows the model ({name} {own:.4g}) is no better than a constant guess "
        f"({guess:.4g}). Check the target and the columns, or add rows or epochs."
    )
    return [Notice(code="no_better_than_guess", detail=detail)]
