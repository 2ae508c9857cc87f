"""How good predictions are, beside a constant guess taken from the training rows."""

import math
from typing import Any, Literal, get_args

import numpy as np

from epochal.features.targets import Classes, Target, Task, Values, is_one_hot
from epochal.tables.columns import Array

Scores = dict[str, float | None]
_OfClasses = Literal["log_loss", "accuracy", "balanced_accuracy", "auc"]
_OfTwoClasses = Literal["average_precision", "precision", "recall", "f1"]
_OfNumbers = Literal["rmse", "mae", "r2"]
_OfQuantiles = Literal["pinball_loss"]
Metric = Literal[_OfClasses, _OfTwoClasses, _OfNumbers, _OfQuantiles]
LOWER_IS_BETTER = ("log_loss", "rmse", "mae", "pinball_loss")


def names_for(task: Task, targets: list[Target]) -> tuple[Metric, ...]:
    """The metrics that `report` gives, beginning with the loss."""
    if task == "regression":
        are_quantiles = all(isinstance(each, Values) and each.quantile for each in targets)
        return (get_args(_OfQuantiles) if are_quantiles else ()) + get_args(_OfNumbers)
    are_pairs = all(isinstance(each, Classes) and len(each.classes) == 2 for each in targets)
    return get_args(_OfClasses) + (get_args(_OfTwoClasses) if are_pairs else ())


def loss_name(scores: dict[str, Any]) -> Metric:
    """Which of a report's metrics the model was trained to lower."""
    if "pinball_loss" in scores:
        return "pinball_loss"
    return "rmse" if "rmse" in scores else "log_loss"


def rarer_of_two(truth: Array) -> Literal[0, 1]:
    return 0 if truth.mean() > 0.5 else 1


def classification(truth: Array, probabilities: Array, chosen: Array | None = None) -> Scores:
    """`auc` and `balanced_accuracy` are means over the classes that occur in `truth`.

    `chosen` has the answers, where they are not the likeliest classes.
    """
    right = (probabilities.argmax(axis=1) if chosen is None else chosen) == truth
    counts = np.bincount(truth)
    classes = np.flatnonzero(counts)
    recalls = np.bincount(truth, right)[classes] / counts[classes]
    return {
        "accuracy": float(right.mean()),
        "balanced_accuracy": float(recalls.mean()),
        "log_loss": float(row_losses(truth, probabilities).mean()),
        "auc": _mean([_auc(truth == each, probabilities[:, each]) for each in classes]),
    }


def detection(is_positive: Array, scores: Array, is_flagged: Array) -> Scores:
    hits = int(np.count_nonzero(is_positive & is_flagged))
    positives, flagged = int(is_positive.sum()), int(is_flagged.sum())
    return {
        "average_precision": _average_precision(is_positive, scores) if positives else None,
        "precision": hits / flagged if flagged else None,
        "recall": hits / positives if positives else None,
        "f1": 2 * hits / (positives + flagged) if positives + flagged else None,
    }


def _average_precision(is_positive: Array, scores: Array) -> float:
    """The mean precision with each positive row's score as the threshold, not interpolated."""
    thresholds = np.sort(scores[is_positive])
    hits = len(thresholds) - np.searchsorted(thresholds, thresholds)
    return float(np.mean(hits / (len(scores) - np.searchsorted(np.sort(scores), thresholds))))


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


def quantiles(truth: Array, predicted: Array, level: float) -> Scores:
    """`share_below` should be near the level."""
    shortfall = truth - predicted
    return regression(truth, predicted) | {
        "pinball_loss": float(np.mean(shortfall * (level - (shortfall < 0)))),
        "share_below": float(np.mean(shortfall <= 0)),
    }


def _mean(scores: list[float | None]) -> float | None:
    known = [score for score in scores if score is not None]
    return sum(known) / len(known) if known else None


def _mean_scores(all_scores: list[Scores]) -> Scores:
    shared = [name for name in all_scores[0] if all(name in scores for scores in all_scores)]
    return {name: _mean([scores[name] for scores in all_scores]) for name in shared}


def _score_labels(
    target: Classes, seen: Array, truth: Array, predicted: Array, chosen: Array
) -> Scores:
    scores = classification(truth, predicted, chosen)
    if len(target.classes) > 2:
        return scores
    positive = rarer_of_two(seen) if target.positive is None else target.positive
    return scores | detection(truth == positive, predicted[:, positive], chosen == positive)


def _score(task: Task, truth: Array, predicted: Array, exclusive: bool) -> Scores:
    if task == "regression":
        return regression(truth, predicted)
    if exclusive:
        return classification(truth.argmax(axis=1), predicted)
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
            shares, commonest = (
                np.broadcast_to(guess, predicted.shape),
                np.full(len(truth), guess.argmax()),
            )
            scores.append(_score_labels(target, seen, truth, predicted, target.choose(predicted)))
            guesses.append(_score_labels(target, seen, truth, shares, commonest))
            continue
        if level := target.quantile:
            scores.append(quantiles(truth, predicted, level))
            guesses.append(quantiles(truth, np.quantile(seen, level, axis=0), level))
            continue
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
