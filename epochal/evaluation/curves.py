"""The precision-recall curve and the calibration curve."""

from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from epochal.features.ranking import Ranking
from epochal.features.targets import Classes
from epochal.tables.columns import Array

_MOST_POINTS, _MOST_BINS, _FEWEST_IN_A_BIN = 200, 10, 10


class PrecisionRecall(BaseModel):
    threshold: float = Field(description="Rows with at least this probability are flagged.")
    precision: float
    recall: float


class CalibrationBin(BaseModel):
    predicted: float = Field(description="The mean probability of the bin's rows.")
    observed: float = Field(description="The share of them for which it came true.")
    rows: int


def curves(target: Classes, truth: Array, shares: Array, weights: Array | None) -> dict[str, Any]:
    """Fields of an `Evaluation`. With more than two classes, each answer's own class is judged."""
    if len(target.classes) > 2:
        chosen = target.choose(shares)
        stated = shares[np.arange(len(truth)), chosen]
        return {"calibration_curve": _calibration(truth == chosen, stated, weights)}
    positive = target.positive_among(truth)
    is_positive, scores = truth == positive, shares[:, positive]
    return {
        "positive": target.classes[positive],
        "precision_recall_curve": _precision_recall(Ranking.of(is_positive, scores, weights)),
        "calibration_curve": _calibration(is_positive, scores, weights),
    }


def _precision_recall(ranking: Ranking) -> list[PrecisionRecall] | None:
    """The first threshold to reach each of evenly spaced recalls."""
    if not ranking.positives:
        return None
    recall, precision = ranking.recall, ranking.precision
    places = np.searchsorted(recall, np.arange(1, _MOST_POINTS + 1) / _MOST_POINTS)
    return [
        PrecisionRecall(threshold=ranking.scores[at], precision=precision[at], recall=recall[at])
        for at in np.unique(places)
    ]


def _calibration(came_true: Array, stated: Array, weights: Array | None) -> list[CalibrationBin]:
    """Bins hold equally many rows, since a rare event's probabilities all lie near 0."""
    count = int(np.clip(len(stated) // _FEWEST_IN_A_BIN, 1, _MOST_BINS))
    bins = np.searchsorted(np.quantile(stated, np.arange(1, count) / count), stated)
    weights = np.ones(len(stated)) if weights is None else weights
    totals, predicted, observed = (np.bincount(bins, weights * x) for x in (1, stated, came_true))
    return [
        CalibrationBin(
            predicted=predicted[at] / totals[at], observed=observed[at] / totals[at], rows=rows
        )
        for at, rows in enumerate(np.bincount(bins).tolist())
        if rows
    ]
