"""Training one planned job: from its rows to a model that is known to load and predict."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from epochal.features import metrics
from epochal.features.background import Background
from epochal.features.calibration import fit_calibration
from epochal.features.conformal import Conformal
from epochal.features.scaling import thin_out
from epochal.features.targets import Classes, Target, Values, uncalibrated
from epochal.limits import Limits
from epochal.model.document import ModelFile, TrainedModel
from epochal.planning.diagnostics import diagnose_answers, diagnose_metrics
from epochal.planning.job_rows import JobRows
from epochal.planning.plan import Plan
from epochal.planning.rows import Rows, class_weights
from epochal.problems import Notice, Problem
from epochal.spec.job import JobSpec
from epochal.spec.threshold import ThresholdAim
from epochal.tables.columns import Array
from epochal.training.ensemble import HeldOutOutputs, Trainer, seed_of, train_members
from epochal.training.thresholds import fit_threshold
from gpu_engine import Examples, Model

_CHECKED_ROWS = 64


@dataclass(frozen=True)
class Fitted:
    model: TrainedModel
    stop_reason: str
    warnings: list[Notice]  # those that training brought; the plan has its own

    @property
    def metrics(self) -> dict[str, Any]:
        return self.model.file.metrics

    def with_metrics(self, scores: dict[str, Any]) -> Self:
        return replace(self, model=self.model.with_fields(metrics=scores))


def fit(
    plan: Plan, rows: JobRows, base: TrainedModel | None, trainer: Trainer, is_table: bool
) -> Fitted:
    """Only a model of a table's rows gets what its intervals and reasons need."""
    training, objective = plan.spec.training, plan.objective
    weights = class_weights(training, objective, rows.training)
    # A weighted loss would distort calibrated probabilities, so there the answers bear the weights.
    is_calibrated = training.calibrate and isinstance(objective.targets[0], Classes)
    in_loss = None if is_calibrated else weights
    examples = _examples(plan, rows.training, in_loss)
    validation = _examples(plan, rows.validation, in_loss) if rows.validation else rows.member_masks
    starts, to_score = _starts(plan, base), rows.scored(objective.outputs)
    ensemble = train_members(starts, training, examples, validation, to_score, trainer)
    outcomes = ensemble.outcomes
    members = [outcome.model for outcome in outcomes]
    if len(members) > 1:  # optimizer state would triple a file that is large already
        members = [replace(member, optimizer=None) for member in members]
    scores: dict[str, Any] = {
        "error": sum(outcome.error for outcome in outcomes) / len(outcomes),
        "epochs": sum(outcome.epochs for outcome in outcomes),
        "best_epoch": ensemble.best_epoch,
        "training_rows": len(rows.training),
        "validation_rows": 0,
    }
    file = ModelFile(
        task=objective.task,
        preprocess=plan.spec.preprocess,
        bins=plan.spec.bins or 0,
        preprocessing=plan.preprocessing,
        targets=[
            _before_calibration(*each, plan.spec, weights)
            for each in zip(objective.targets, rows.training.truths, strict=True)
        ],
        per_step=objective.per_step,
        forecaster=plan.forecaster,
        training=training,
        weight=objective.weight,
        threshold=plan.spec.threshold,
        brainjs=plan.spec.brainjs,
        metrics={},
        networks=[member.to_document() for member in members],
    )
    model, warnings, scored_weights = TrainedModel(file, members), ensemble.warnings, None
    if plan.is_measured and (answered := ensemble.held_out):
        scored = (rows.validation or rows.training).where(answered.chosen)
        scored_weights = scored.row_weights
        if training.calibrate:
            model = _calibrated(model, answered, scored, weights)
        model = _unbiased(model, scored, model.decode(answered.outputs, answered.examples))
        decoded = model.decode(answered.outputs, answered.examples)
        model = _with_fitted_threshold(model, scored, decoded, warnings)
        scores |= {"validation_rows": len(scored)} | rows.score(model.file, scored, decoded)
        if is_table and objective.task == "regression":
            model = model.with_fields(conformal=_conformal(plan, answered, scored, decoded))
        warnings += diagnose_answers(model.file.targets, scored.truths, decoded)
        if len(scored) < rows.held_out_count:
            warnings.append(_scored_on_sample(len(scored), rows.held_out_count))
    elif base is None and any(isinstance(each, Values) and each.power for each in file.targets):
        sample = replace(
            rows.training, indices=thin_out(rows.training.indices, plan.preprocessing.width)
        )
        model = _unbiased(model, sample, model.predict(sample.inputs(plan.preprocessing)))
    if is_table:
        weights_in_all = plan.summary.parameters * len(members)
        schema, learnt = plan.preprocessing.columns, rows.training
        background = Background.fit(schema, learnt.columns, learnt.indices, weights_in_all)
        model = model.with_fields(background=background)
    if isinstance(first := model.file.targets[0], Classes) and first.threshold:
        scores["threshold"] = first.threshold
    model = model.with_fields(metrics=metrics.json_safe(scores))
    _check_export(model, plan, rows.training)
    warnings += diagnose_metrics(model.file.metrics, rows.baseline_name, scored_weights)
    return Fitted(model, outcomes[-1].stop_reason, warnings)


def _scored_on_sample(scored: int, held_out: int) -> Notice:
    detail = (
        f"With so many classes, the metrics are of {scored:,} of the {held_out:,} held-out rows, "
        "taken at random. Evaluate the model on a dataset to score more."
    )
    return Notice(code="scored_on_sample", detail=detail)


def _starts(plan: Plan, base: TrainedModel | None) -> list[Model]:
    network, loss, training = plan.network, plan.objective.loss, plan.spec.training
    if base is not None:
        return [replace(member, network=network, loss=loss) for member in base.members]
    return [
        Model.create(network, plan.preprocessing.shapes, loss, seed_of(at, training))
        for at in range(training.members)
    ]


def _examples(plan: Plan, rows: Rows, weights: Array | None) -> Examples:
    shape = tuple(filter(None, plan.summary.output_shape))
    if weights is not None:
        weights = weights[rows.classes(plan.objective)]
    if (of_rows := rows.row_weights) is not None:
        weights = (of_rows if weights is None else of_rows * weights).astype(np.float32)
    targets = rows.outputs(plan.objective, shape)
    if smoothing := plan.spec.training.label_smoothing:
        classes = plan.objective.outputs
        if targets.dtype.kind != "f":
            targets = np.equal.outer(targets, np.arange(classes))
        targets = targets * np.float32(1 - smoothing) + np.float32(smoothing / classes)
    return replace(rows.inputs(plan.preprocessing), targets=targets, weights=weights)


def _before_calibration(
    target: Target, truth: Array, spec: JobSpec, weights: Array | None
) -> Target:
    """That of `from_model` stays, until held-out rows replace it."""
    if not isinstance(target, Classes):
        return target
    if len(target.classes) == 2:
        threshold = spec.threshold if isinstance(spec.threshold, float) else None
        decided = {"positive": target.positive_among(truth), "threshold": threshold}
        target = target.model_copy(update=decided)
    if not spec.training.calibrate:
        return target.calibrated()
    return target.calibrated(target.calibration, weights)


def _with_fitted_threshold(
    model: TrainedModel, rows: Rows, decoded: list[Array], warnings: list[Notice]
) -> TrainedModel:
    aim, target = model.file.threshold, model.file.targets[0]
    if not (isinstance(aim, ThresholdAim) and isinstance(target, Classes)):
        return model
    is_positive, scores = rows.truths[0] == target.positive, decoded[0][:, target.positive]
    threshold = fit_threshold(aim, is_positive, scores, rows.weights, warnings)
    return model.with_fields(targets=[target.model_copy(update={"threshold": threshold})])


def _calibrated(
    model: TrainedModel, answered: HeldOutOutputs, rows: Rows, weights: Array | None
) -> TrainedModel:
    smoothing = model.file.training.label_smoothing
    targets = uncalibrated(model.file.targets)
    decoded = model.with_fields(targets=targets).decode(answered.outputs, answered.examples)
    for at, (target, truth, shares) in enumerate(zip(targets, rows.truths, decoded, strict=True)):
        if isinstance(target, Classes):
            calibration = fit_calibration(truth, shares, smoothing, rows.weights)
            targets[at] = target.calibrated(calibration, weights)
    return model.with_fields(targets=targets)


def _unbiased(model: TrainedModel, rows: Rows, decoded: list[Array]) -> TrainedModel:
    targets = list(model.file.targets)
    for at, target in enumerate(targets):
        if isinstance(target, Values) and target.power and not target.quantile:
            power = target.power.unbiased(rows.truths[at], decoded[at], rows.weights)
            targets[at] = target.model_copy(update={"power": power})
    return model.with_fields(targets=targets)


def _conformal(
    plan: Plan, answered: HeldOutOutputs, rows: Rows, decoded: list[Array]
) -> Conformal | None:
    # A refitted model encodes rows anew, and a step has no encoded row of its own.
    reads_inputs = not (plan.spec.training.refit or plan.objective.per_step)
    names = [each.name for each in plan.preprocessing.inputs if each.is_flat and reads_inputs]
    return Conformal.fit(answered.examples, names, rows.truths, decoded, rows.weights)


def _check_export(model: TrainedModel, plan: Plan, rows: Rows) -> None:
    """Load the model's JSON again, and see that it answers the same from the same cells."""
    limits = Limits(max_parameters=max(1, plan.summary.parameters * len(model.members)))
    loaded = TrainedModel.from_json(model.to_json(), limits)
    rows = rows.where(np.arange(min(_CHECKED_ROWS, len(rows))))
    before, after = (each.predict(rows.inputs(each.file.preprocessing)) for each in (model, loaded))
    pairs = zip(before, after, strict=True)
    if not all(np.allclose(a, b, rtol=0, atol=1e-5 * np.abs(a).max()) for a, b in pairs):
        detail = "The trained model gave other answers once saved and loaded, so it was not kept."
        raise Problem("export_mismatch", detail)
