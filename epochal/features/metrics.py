"""How good predictions are, beside a constant guess taken from the training rows."""

import math
from typing import Any, Literal

import numpy as np

from epochal.features.targets import Classes, Target, Task, is_one_hot
from epochal.tables.columns import Array

Scores = dict[str, float | None]
Metric = Literal["log_loss", "accuracy", "balanced_accuracy", "auc", "rmse", "mae", "r2"]
LOWER_IS_BETTER = ("log_loss", "rmse", "mae")


def names_for(task: Task, targets: list[Target]) -> tuple[Metric, ...]:
    """The metrics that `report` gives."""
    if task == "regression":
        return "rmse", "mae", "r2"
    return "log_loss", "accuracy", "balanced_accuracy", "auc"


def classification(truth: Array, probabilities: Array) -> Scores:
    """`auc` and `balanced_accuracy` are means over the classes that occur in `truth`."""
    right = probabilities.argmax(axis=1) == truth
    counts = np.bincount(truth)
    classes = np.flatnonzero(counts)
    recalls = np.bincount(truth, right)[classes] / counts[classes]
    return {
        "accuracy": float(right.mean()),
        "balanced_accuracy": float(recalls.mean()),
        "log_loss": float(row_losses(truth, probabilities).mean()),
        "auc": _mean([_auc(truth == each, probabilities[:, each]) for each in classes]),
    }


def row_losses(truth: Array, predicted: Array) -> Array:
    """The log loss where `truth` is each row's class, and otherwise the mean squared error."""
    if truth.ndim == 1:
        return np.asarray(-np.log(np.maximum(predicted[np.arange(len(truth)), truth], 1e-15)))
    return np.asarray(np.square(predicted - truth).mean(axis=1))


def _auc(positive: Array, scores: Array) -> float | None:
    """The chance that a positive row scores above a negative one, a tie counting as half."""
    if positive.all():
        return None
    negatives = np.sort(scores[~positive])
    below = [np.searchsorted(negatives, scores[positive], side) for side in ("left", "right")]
    return float(np.mean(below) / len(negatives))


def regression(truth: Array, predicted: Array) -> Scores:
    """Over all rows and outputs, in the target's units."""
    errors = predicted - truth
    squared = float(np.square(errors).mean())
    variance = float(truth.var(axis=0, dtype=np.float64).mean())
    return {
        "rmse": squared**0.5,
        "mae": float(np.abs(errors).mean()),
        "r2": 1 - squared / variance if variance else None,
    }


def _mean(scores: list[float | None]) -> float | None:
    known = [score for score in scores if score is not None]
    return sum(known) / len(known) if known else None


def _mean_scores(all_scores: list[Scores]) -> Scores:
    return {name: _mean([scores[name] for scores in all_scores]) for name in all_scores[0]}


def _score(task: Task, truth: Array, predicted: Array, exclusive: bool) -> Scores:
    if task == "regression":
        return regression(truth, predicted)
    if exclusive:
        return classification(truth if truth.ndim == 1 else truth.argmax(axis=1), predicted)
    return _mean_scores(  # each output is its own yes or no
        [
            classification((yes > 0.5).astype(np.intp), np.stack([1 - chance, chance], axis=1))
            for yes, chance in zip(truth.T, predicted.T, strict=True)
        ]
    )


def report(
    task: Task,
    targets: list[Target],
    trained_on: list[Array],
    truths: list[Array],
    decoded: list[Array],
) -> dict[str, Any]:
    """Score each target. With several, `targets` has each, and the top level has their means."""
    scores, guesses = [], []
    for target, seen, truth, predicted in zip(targets, trained_on, truths, decoded, strict=True):
        if isinstance(target, Classes):
            guess = np.bincount(seen, minlength=len(target.classes)) / len(seen)
            exclusive = True
        else:
            guess = seen.mean(axis=0, dtype=np.float64)
            exclusive = task == "classification" and is_one_hot(seen > 0.5)
        scores.append(_score(task, truth, predicted, exclusive))
        guesses.append(_score(task, truth, np.broadcast_to(guess, predicted.shape), exclusive))
    result: dict[str, Any] = {**_mean_scores(scores), "baseline": _mean_scores(guesses)}
    if len(targets) > 1:
        result["targets"] = {
            target.column.name: {**target_scores, "baseline": guess}
            for target, target_scores, guess in zip(targets, scores, guesses, strict=True)
        }
    return result


def json_safe(scores: dict[str, Any]) -> dict[str, Any]:
    """The scores, with null for any that is not finite."""

    def safe(score: Any) -> Any:
        if isinstance(score, dict):
            return json_safe(score)
        return score if score is None or math.isfinite(score) else None

    return {name: safe(score) for name, score in scores.items()}
