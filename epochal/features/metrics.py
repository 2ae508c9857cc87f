"""How good predictions are, beside a constant guess taken from the training rows."""

import math
from typing import Any, Literal, Protocol, get_args

import numpy as np

from epochal.features.ranking import Ranking
from epochal.features.targets import TAG_THRESHOLD, Classes, Target, Task, Values, is_one_hot
from epochal.tables.columns import Array

Scores = dict[str, float | None]
_OfClasses = Literal["log_loss", "accuracy", "balanced_accuracy", "auc"]
_OfTwoClasses = Literal["average_precision", "precision", "recall", "f1"]
_OfNumbers = Literal["rmse", "mae", "r2"]
_OfQuantiles = Literal["pinball_loss"]
Metric = Literal[_OfClasses, _OfTwoClasses, _OfNumbers, _OfQuantiles, "mase"]
LOWER_IS_BETTER = ("log_loss", "rmse", "mae", "pinball_loss", "mase")


def names_for(task: Task, targets: list[Target]) -> tuple[Metric, ...]:
    """The metrics that `report` gives, beginning with the loss."""
    if task == "regression":
        are_quantiles = all(isinstance(each, Values) and each.quantile for each in targets)
        return (get_args(_OfQuantiles) if are_quantiles else ()) + get_args(_OfNumbers)
    are_pairs = all(
        len(each.classes) == 2 if isinstance(each, Classes) else each.are_tags for each in targets
    )
    return get_args(_OfClasses) + (get_args(_OfTwoClasses) if are_pairs else ())


def loss_name(scores: dict[str, Any]) -> Metric:
    """Which of a report's metrics the model was trained to lower."""
    if scores.get("mase") is not None:
        return "mase"
    if "pinball_loss" in scores:
        return "pinball_loss"
    return "rmse" if "rmse" in scores else "log_loss"


class Known(Protocol):
    """Rows with their targets."""

    @property
    def truths(self) -> list[Array]: ...

    @property
    def weights(self) -> Array | None: ...


def classification(
    truth: Array, probabilities: Array, chosen: Array | None = None, weights: Array | None = None
) -> Scores:
    """`auc` and `balanced_accuracy` are means over the classes that occur in `truth`.

    `chosen` has the answers, where they are not the likeliest classes.
    """
    right = (probabilities.argmax(axis=1) if chosen is None else chosen) == truth
    counts = np.bincount(truth, weights)
    classes = np.flatnonzero(counts)
    hits = np.bincount(truth, right if weights is None else right * weights)
    return {
        "accuracy": _average(right, weights),
        "balanced_accuracy": float(np.mean(hits[classes] / counts[classes])),
        "log_loss": _average(row_losses(truth, probabilities), weights),
        "auc": _mean([_auc(truth == each, probabilities[:, each], weights) for each in classes]),
    }


def detection(
    is_positive: Array, scores: Array, is_flagged: Array, weights: Array | None = None
) -> Scores:
    hits, positives, flagged = (
        _average(each, weights) for each in (is_positive & is_flagged, is_positive, is_flagged)
    )
    ranking = Ranking.of(is_positive, scores, weights)
    return {
        "average_precision": ranking.average_precision if positives else None,
        "precision": hits / flagged if flagged else None,
        "recall": hits / positives if positives else None,
        "f1": 2 * hits / (positives + flagged) if positives + flagged else None,
    }


def row_losses(truth: Array, predicted: Array) -> Array:
    """The log loss where `truth` is each row's class, and otherwise the mean squared error."""
    if truth.ndim == 1:
        return np.asarray(-np.log(np.maximum(predicted[np.arange(len(truth)), truth], 1e-15)))
    return np.asarray(np.square(predicted - truth).mean(axis=1))


def _auc(positive: Array, scores: Array, weights: Array | None) -> float | None:
    """The chance that a positive row scores above a negative one, a tie counting as half."""
    if positive.all():
        return None
    if weights is not None:
        return Ranking.of(positive, scores, weights).auc
    negatives = np.sort(scores[~positive])  # far quicker than a ranking, for each of many classes
    below = [np.searchsorted(negatives, scores[positive], side) for side in ("left", "right")]
    return float(np.mean(below) / len(negatives))


def regression(truth: Array, predicted: Array, weights: Array | None = None) -> Scores:
    """Over all rows and outputs, in the target's units."""
    errors = predicted - truth
    squared = _average(np.square(errors), weights)
    deviations = truth - truth[0]  # so that a constant has no variance at all
    variance = _average(np.square(deviations - _column_means(deviations, weights)), weights)
    return {
        "rmse": squared**0.5,
        "mae": _average(np.abs(errors), weights),
        "r2": 1 - squared / variance if variance else None,
    }


def quantiles(truth: Array, predicted: Array, level: float, weights: Array | None) -> Scores:
    """`share_below` should be near the level."""
    shortfall = truth - predicted
    return regression(truth, predicted, weights) | {
        "pinball_loss": _average(shortfall * (level - (shortfall < 0)), weights),
        "share_below": _average(shortfall <= 0, weights),
    }


def _column_means(values: Array, weights: Array | None) -> Array:
    if weights is None:
        return np.asarray(values.mean(axis=0, dtype=np.float64))
    return np.asarray(weights @ values / weights.sum())


def _average(values: Array, weights: Array | None) -> float:
    return float(_column_means(values, weights).mean())


def _mean(scores: list[float | None]) -> float | None:
    known = [score for score in scores if score is not None]
    return sum(known) / len(known) if known else None


def _mean_scores(all_scores: list[Scores]) -> Scores:
    shared = [name for name in all_scores[0] if all(name in scores for scores in all_scores)]
    return {name: _mean([scores[name] for scores in all_scores]) for name in shared}


def _score_labels(
    target: Classes,
    seen: Array,
    truth: Array,
    predicted: Array,
    chosen: Array,
    weights: Array | None,
) -> Scores:
    scores = classification(truth, predicted, chosen, weights)
    if len(target.classes) > 2:
        return scores
    positive = target.positive_among(seen)
    is_positive, is_flagged = truth == positive, chosen == positive
    return scores | detection(is_positive, predicted[:, positive], is_flagged, weights)


def _score_values(
    task: Task, target: Values, seen: Array, truth: Array, predicted: Array, weights: Array | None
) -> Scores:
    if target.quantile:
        return quantiles(truth, predicted, target.quantile, weights)
    if task == "regression":
        return regression(truth, predicted, weights)
    if not target.are_tags and is_one_hot(seen > 0.5):
        return classification(truth.argmax(axis=1), predicted, None, weights)
    scores = _mean_scores(  # each output is its own yes or no
        [
            classification(
                (yes > 0.5).astype(np.intp), np.stack([1 - chance, chance], axis=1), None, weights
            )
            for yes, chance in zip(truth.T, predicted.T, strict=True)
        ]
    )
    if not target.are_tags:
        return scores
    chances = predicted.ravel()  # all tags together: the micro-average
    weights = None if weights is None else np.repeat(weights, target.outputs)
    return scores | detection(truth.ravel() > 0.5, chances, chances > TAG_THRESHOLD, weights)


def _constant_guess(target: Target, seen: Array, weights: Array | None) -> Array:
    if isinstance(target, Classes):
        counts = np.bincount(seen, weights, minlength=len(target.classes))
        return np.asarray(counts / counts.sum())
    if level := target.quantile:
        return np.asarray(np.quantile(seen, level, 0, method="inverted_cdf", weights=weights))
    return _column_means(seen, weights)


def report(
    task: Task, targets: list[Target], trained_on: Known, rows: Known, decoded: list[Array]
) -> dict[str, Any]:
    """Score each target. With several, `targets` has each, and the top level has their means."""
    scores, guesses, weights = [], [], rows.weights
    for target, seen, truth, predicted in zip(
        targets, trained_on.truths, rows.truths, decoded, strict=True
    ):
        guess = _constant_guess(target, seen, trained_on.weights)
        guessed = np.broadcast_to(guess, predicted.shape)
        if isinstance(target, Classes):
            chosen, commonest = target.choose(predicted), np.full(len(truth), guess.argmax())
            scores.append(_score_labels(target, seen, truth, predicted, chosen, weights))
            guesses.append(_score_labels(target, seen, truth, guessed, commonest, weights))
        else:
            scores.append(_score_values(task, target, seen, truth, predicted, weights))
            guesses.append(_score_values(task, target, seen, truth, guessed, weights))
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
