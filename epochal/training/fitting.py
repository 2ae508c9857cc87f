"""Training one planned job: from its rows to a model that is known to load and predict."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from epochal.features import metrics
from epochal.features.calibration import best_temperature
from epochal.features.targets import Classes, Target
from epochal.limits import Limits
from epochal.model.document import ModelFile, TrainedModel
from epochal.planning.diagnostics import verdict
from epochal.planning.planner import Plan
from epochal.planning.rows import Rows
from epochal.problems import Notice, Problem
from epochal.tables.columns import Array
from epochal.training.ensemble import seed_of, train_members
from gpu_engine import Backend, Examples, Model, Outcome, Progress, train

_CHECKED_ROWS = 64


@dataclass(frozen=True)
class Fitted:
    model: TrainedModel
    metrics: dict[str, Any]
    stop_reason: str
    warnings: list[Notice]  # those that training brought; the plan has its own


def fit(
    plan: Plan,
    base: TrainedModel | None,
    backend: Backend | None,
    on_progress: Callable[[Progress], None],
    train: Callable[..., Outcome] = train,
) -> Fitted:
    training, objective = plan.spec.training, plan.objective
    examples = _examples(plan, plan.training_rows)
    held_out = None if plan.validation_rows is None else _examples(plan, plan.validation_rows)
    ensemble = train_members(
        _starts(plan, base),
        training,
        examples,
        plan.member_masks or held_out,
        backend,
        on_progress,
        train,
    )
    outcomes = ensemble.outcomes
    members = [outcome.model for outcome in outcomes]
    if len(members) > 1:  # optimizer state would triple a file that is large already
        members = [replace(member, optimizer=None) for member in members]
    figures: dict[str, Any] = {
        "error": sum(outcome.error for outcome in outcomes) / len(outcomes),
        "epochs": sum(outcome.epochs for outcome in outcomes),
        "best_epoch": ensemble.best_epoch,
        "training_rows": len(plan.training_rows),
        "validation_rows": 0,
    }
    if plan.spec.brainjs:
        figures["iterations"] = figures["epochs"]
    keeps_temperature = training.calibrate and not ensemble.unseen  # that of `from_model`
    file = ModelFile(
        task=objective.task,
        preprocess=plan.spec.preprocess,
        bins=plan.spec.bins or 0,
        preprocessing=plan.preprocessing,
        targets=[t if keeps_temperature else _at_temperature(t, 1) for t in objective.targets],
        per_step=objective.per_step,
        forecaster=plan.windows.forecaster if plan.windows else None,
        training=training,
        brainjs=plan.spec.brainjs,
        metrics={},
        networks=[member.to_document() for member in members],
    )
    if unseen := ensemble.unseen:
        rows = (plan.validation_rows or plan.training_rows).where(unseen.chosen)
        if training.calibrate:
            decoded = TrainedModel(file, members).decode(unseen.outputs, unseen.examples)
            pairs = zip(file.targets, rows.truths, decoded, strict=True)
            targets = [_calibrated(*each, unseen.examples.weights) for each in pairs]
            file = file.model_copy(update={"targets": targets})
        decoded = TrainedModel(file, members).decode(unseen.outputs, unseen.examples)
        figures["validation_rows"] = len(rows)
        if own := plan.windows:
            figures |= own.forecaster.score(own.held_spans, own.held_is_given, decoded[0])
        else:
            seen = plan.training_rows.truths
            figures |= metrics.report(file.task, file.targets, seen, rows.truths, decoded)
    file = file.model_copy(update={"metrics": metrics.json_safe(figures)})
    model = TrainedModel(file, members)
    _check_export(model, plan)
    warnings = verdict(file.metrics, "the seasonal-naive" if plan.windows else "a constant")
    return Fitted(model, file.metrics, outcomes[-1].stop_reason, ensemble.warnings + warnings)


def _starts(plan: Plan, base: TrainedModel | None) -> list[Model]:
    network, loss, training = plan.network, plan.objective.loss, plan.spec.training
    if base is not None:
        return [replace(member, network=network, loss=loss) for member in base.members]
    return [
        Model.create(network, plan.preprocessing.shapes, loss, seed_of(at, training))
        for at in range(training.members)
    ]


def _examples(plan: Plan, rows: Rows) -> Examples:
    shape = tuple(filter(None, plan.summary.output_shape))
    weights = plan.class_weights
    if weights is not None:
        weights = weights[rows.classes(plan.objective)]
    targets = rows.outputs(plan.objective, shape)
    if smoothing := plan.spec.training.label_smoothing:
        classes = plan.objective.outputs
        if targets.dtype.kind != "f":
            targets = np.equal.outer(targets, np.arange(classes))
        targets = targets * np.float32(1 - smoothing) + np.float32(smoothing / classes)
    return replace(rows.inputs(plan.preprocessing), targets=targets, weights=weights)


def _at_temperature(target: Target, temperature: float) -> Target:
    is_labels = isinstance(target, Classes)
    return target.model_copy(update={"temperature": temperature}) if is_labels else target


def _calibrated(target: Target, truth: Array, decoded: Array, weights: Array | None) -> Target:
    if not isinstance(target, Classes):
        return target
    return _at_temperature(target, best_temperature(truth, decoded, weights))


def _check_export(model: TrainedModel, plan: Plan) -> None:
    """Load the model's JSON again, and see that it answers the same from the same cells."""
    limits = Limits(max_parameters=max(1, plan.summary.parameters * len(model.members)))
    loaded = TrainedModel.from_json(model.to_json(), limits)
    rows = plan.training_rows.where(np.arange(min(_CHECKED_ROWS, len(plan.training_rows))))
    before, after = (each.predict(rows.inputs(each.file.preprocessing)) for each in (model, loaded))
    pairs = zip(before, after, strict=True)
    if not all(np.allclose(a, b, rtol=0, atol=1e-5 * np.abs(a).max()) for a, b in pairs):
        detail = "The trained model gave other answers once saved and loaded, so it was not kept."
        raise Problem("export_mismatch", detail, status=500)
