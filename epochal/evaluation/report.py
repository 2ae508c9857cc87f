"""A model's answers for some rows, set against their targets."""

from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from epochal.evaluation.curves import CalibrationBin, PrecisionRecall, curves
from epochal.evaluation.held_out import HeldOut
from epochal.evaluation.importance import Importance, importances
from epochal.features import metrics
from epochal.features.targets import Classes, Target, Task, is_binary, is_one_hot, uncalibrated
from epochal.features.weighting import effective_rows
from epochal.inference.answers import RowAnswer
from epochal.memory import reserve
from epochal.model.document import TrainedModel
from epochal.planning.rows import Rows
from epochal.problems import Notice
from epochal.tables.columns import Array, starts

WORST_ROWS = 10
SAMPLED_ROWS = 500
MOST_CLASSES_IN_MATRIX = 500
_SCORING_COPIES = 2


class ConfusionMatrix(BaseModel):
    labels: list[Any]
    counts: list[list[int]] = Field(description="counts[i][j]: of label i, and predicted as j.")


class AnsweredRow(BaseModel):
    row: int = Field(description="From 1.")
    expected: Any
    predicted: Any


class WorstRow(AnsweredRow):
    loss: float = Field(description="The log loss for labels, else the mean squared error.")


class Evaluation(BaseModel):
    rows: int = Field(description="Those that have a target.")
    metrics: dict[str, Any]
    weight: str | None = Field(None, description="The column that weighted the metrics and curves.")
    confusion_matrix: ConfusionMatrix | None = None
    positive: Any = Field(None, description="Of two classes, the one that the curves are for.")
    precision_recall_curve: list[PrecisionRecall] | None = None
    calibration_curve: list[CalibrationBin] | None = None
    sample: list[AnsweredRow] | None = Field(
        None, description="Rows at random, if one number is predicted."
    )
    worst_rows: list[WorstRow] = []
    feature_importance: list[Importance] | None = None
    warnings: list[Notice]
    # With weights: as how many plain rows each class counts.
    class_sizes: list[float] | None = Field(None, exclude=True)

    def to_dict(self) -> dict[str, Any]:
        """As JSON has it. The fields that a subclass adds are there only if they were set."""
        unset = type(self).model_fields.keys() - self.model_fields_set
        return self.model_dump(mode="json", exclude=unset - Evaluation.model_fields.keys())


def evaluate_rows(
    model: TrainedModel, rows: Rows, answer: RowAnswer, threshold: float | None, explain: bool
) -> Evaluation:
    """`answer` is for every row of the table. A lone output above `threshold` is a yes, and without
    a threshold the outputs are no classes. `explain` adds the features' importance, which
    takes most of the time.
    """
    reserve(_SCORING_COPIES * sum(values.nbytes for values in answer.decoded), "Scoring the answer")
    decoded = [rows.pick(values) for values in answer.decoded]
    result = _report(model, rows, rows, decoded, threshold)
    result.warnings = answer.warnings
    if explain:
        result.feature_importance = importances(model, rows, lambda rows, _: model.predict(rows))
    return result


def evaluate_held_out(held_out: HeldOut, threshold: float | None) -> Evaluation:
    """The metrics are those that the job reported."""
    model, rows, predict = held_out.model, held_out.rows, held_out.predict
    decoded = predict(rows.inputs(model.file.preprocessing), rows.indices)
    result = _report(model, rows, held_out.training_rows, decoded, threshold)
    result.feature_importance = importances(model, rows, predict)
    return result


def _report(
    model: TrainedModel, rows: Rows, guess_from: Rows, decoded: list[Array], threshold: float | None
) -> Evaluation:
    file, truths = model.file, rows.truths
    scores = metrics.report(file.task, file.targets, guess_from, rows, decoded)
    first, *others = file.targets
    drawn = {}
    if isinstance(first, Classes) and not others:
        drawn = curves(first, truths[0], decoded[0], rows.weights)
    return Evaluation(
        rows=len(rows),
        metrics=metrics.json_safe(scores),
        confusion_matrix=_confusion_matrix(file.targets, truths[0], decoded[0], threshold),
        sample=_sample(file.task, rows, decoded),
        worst_rows=_worst_rows(file.task, file.targets, rows, decoded),
        weight=None if rows.all_weights is None else file.weight,
        class_sizes=_class_sizes(rows),
        warnings=[],
        **drawn,
    )


def _class_sizes(rows: Rows) -> list[float] | None:
    if (weights := rows.weights) is None:
        return None
    if (truth := rows.truths[0]).ndim > 1:
        return [effective_rows(len(weights), weights) / 2] * 2
    order = np.argsort(truth)
    by_class = np.split(weights[order], 1 + np.flatnonzero(np.diff(truth[order])))
    return [effective_rows(len(each), each) for each in by_class]


def _sample(task: Task, rows: Rows, decoded: list[Array]) -> list[AnsweredRow] | None:
    """For a plot of predicted against actual."""
    if task != "regression" or [values.shape for values in decoded] != [(len(rows), 1)]:
        return None
    truth = rows.truths[0]
    chosen = np.sort(np.random.default_rng(0).permutation(len(rows))[:SAMPLED_ROWS])
    return [
        AnsweredRow(
            row=rows.indices[at] + 1, expected=truth[at].item(), predicted=decoded[0][at].item()
        )
        for at in chosen
    ]


def _confusion_matrix(
    targets: list[Target], truth: Array, decoded: Array, threshold: float | None
) -> ConfusionMatrix | None:
    """For a single target that puts each row in one class."""
    target = targets[0]
    labels: list[Any]
    if len(targets) > 1 or threshold is None:
        return None
    if isinstance(target, Classes):
        labels, chosen = target.classes, target.choose(decoded)
    elif target.are_tags:
        return None
    elif is_one_hot(truth):
        labels = target.keys or [*range(target.outputs)]
        truth, chosen = truth.argmax(axis=1), decoded.argmax(axis=1)
    elif target.outputs == 1 and is_binary(truth):
        labels, truth, chosen = [0, 1], truth[:, 0].astype(np.intp), decoded[:, 0] > threshold
    else:
        return None
    if (size := len(labels)) > MOST_CLASSES_IN_MATRIX:
        return None
    counts = np.bincount(truth * size + chosen, minlength=size * size)
    return ConfusionMatrix(labels=labels, counts=counts.reshape(size, size).tolist())


def as_answer(
    task: Task, targets: list[Target], truths: list[Array], lengths: Array | None
) -> RowAnswer:
    """What a model that is never wrong would answer."""
    certain = [
        np.equal.outer(truth, range(len(target.names))) if truth.ndim == 1 else truth
        for target, truth in zip(targets, truths, strict=True)
    ]
    return RowAnswer(task, uncalibrated(targets), certain, [], lengths)


def _worst_rows(
    task: Task, targets: list[Target], rows: Rows, decoded: list[Array]
) -> list[WorstRow]:
    truths = rows.truths
    losses = np.mean([metrics.row_losses(*pair) for pair in zip(truths, decoded, strict=True)], 0)
    lengths = np.ones(len(rows), np.intp) if rows.lengths is None else rows.lengths
    firsts = starts(lengths)
    losses = np.add.reduceat(losses, firsts) / lengths

    worst = []
    for at in np.argsort(-losses, kind="stable")[:WORST_ROWS]:
        span = slice(firsts[at], firsts[at] + lengths[at])
        steps = None if rows.lengths is None else lengths[[at]]
        expected = as_answer(task, targets, [truth[span] for truth in truths], steps)
        predicted = RowAnswer(task, targets, [values[span] for values in decoded], [], steps)
        worst.append(
            WorstRow(
                row=rows.indices[at] + 1,
                expected=expected.predictions[0],
                predicted=predicted.predictions[0],
                loss=losses[at],
            )
        )
    return worst
