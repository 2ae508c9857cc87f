"""Whether one model is better than another, and than a guess, on the same rows."""

import math
from typing import Any

import numpy as np

from epochal.evaluation.report import Evaluation
from epochal.features.metrics import LOWER_IS_BETTER, Metric, loss_name
from epochal.features.targets import Classes, Target, Task, Values
from epochal.model.document import ModelFile, TrainedModel
from epochal.series.smoothing import mean

_STANDARD_ERRORS = 2
_CLEAR_LEAD = 0.99  # of the guess's loss


def judged_like(model: TrainedModel, other: ModelFile) -> TrainedModel:
    """The model with the same answers, and metrics that mean what those of `other` do."""
    targets = list(map(_judged_like, model.file.targets, other.targets, strict=True))
    return model.with_fields(targets=targets, weight=other.weight)


def _judged_like(target: Target, other: Target) -> Target:
    if isinstance(target, Values) and isinstance(other, Values):
        return target.model_copy(update={"quantile": other.quantile})
    if not (isinstance(target, Classes) and isinstance(other, Classes)) or other.positive is None:
        return target
    place = target.index.find(other.names[other.positive])
    if place < 0 or len(target.classes) > 2:
        return target
    choice = {"weights": target.choice_weights, "threshold": None}
    return target.model_copy(update=choice | {"positive": place})


def why_not_better(
    new: Evaluation, old: Evaluation, task: Task, metric: Metric | None
) -> str | None:
    """None if `new` wins. A tie on `metric` is broken by the task's usual criteria."""
    if any(each.code == "scored_on_training" for each in new.warnings + old.warnings):
        return "One of them trained on steps that are scored. Give a dataset with later steps."
    if reason := _why_no_better_than_guess(new, task):
        return reason
    criteria, rivals = _criteria(new, task), _on_the_scale_of(old.metrics, new.metrics)
    for name in [metric, *criteria] if metric else criteria:
        ours, theirs = new.metrics.get(name), rivals.get(name)
        if ours is None or theirs is None:
            return f"The {name} of one of them is undefined."
        if ours != theirs:
            is_better = (ours < theirs) == (name in LOWER_IS_BETTER)
            return None if is_better else f"Its {name} is {ours:.6g}, against {theirs:.6g}."
    return "The two score the same."


def _on_the_scale_of(scores: dict[str, Any], others: dict[str, Any]) -> dict[str, Any]:
    """Each forecast model stores its own steps, which go into the scale of its MASE."""
    if scores.get("mase") is None or others.get("mase") is None:
        return scores
    own, theirs = (each.get("series", {"": each}) for each in (scores, others))
    scaled = [
        other["mase"] * (each["mae"] / other["mae"]) if other["mae"] else each["mase"]
        for key, each in own.items()
        if (other := theirs.get(key, each))["mase"] is not None and each["mase"] is not None
    ]
    return scores | {"mase": float(mean(np.array(scaled))) if scaled else None}


def _criteria(evaluation: Evaluation, task: Task) -> list[Metric]:
    """AUC is 0.5 for noise under any class balance. Accuracy and log loss can prefer noise."""
    loss = loss_name(evaluation.metrics)
    return [loss] if task == "regression" else ["auc", loss]


def _why_no_better_than_guess(evaluation: Evaluation, task: Task) -> str | None:
    name = _criteria(evaluation, task)[0]
    score, guess = evaluation.metrics[name], evaluation.metrics["baseline"][name]
    if score is None or guess is None:
        return f"Its {name} is undefined on that dataset."
    if task == "regression":
        leads = score < _CLEAR_LEAD * guess
    else:
        leads = score > guess + _STANDARD_ERRORS * _standard_error_of_auc(evaluation)
    if leads:
        return None
    return (
        f"On {evaluation.rows:,} rows its {name} of {score:.6g} is not clearly better than a "
        f"guess ({guess:.6g})."
    )


def _standard_error_of_auc(evaluation: Evaluation) -> float:
    """For scores that are noise: Mann and Whitney's variance, for the mean over the classes."""
    matrix = evaluation.confusion_matrix
    counts = np.sum(matrix.counts, axis=1) if matrix else np.full(2, evaluation.rows / 2)
    if evaluation.class_sizes:
        counts = np.array(evaluation.class_sizes)
    counts, rows = counts[counts > 0], counts.sum()
    variances = (rows + 1) / (12 * counts * (rows - counts))
    return math.sqrt(variances.mean() / (len(counts) - 1))
