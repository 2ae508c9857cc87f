"""Rows in the order of their scores: what thresholds and precision-recall curves are read from."""

from typing import NamedTuple, Self

import numpy as np

from epochal.tables.columns import Array


class Ranking(NamedTuple):
    """For each distinct score, from the highest: the weight of the rows that reach it."""

    scores: Array
    hits: Array  # positive rows
    flagged: Array  # all rows

    @classmethod
    def of(cls, is_positive: Array, scores: Array, weights: Array | None = None) -> Self:
        order = np.argsort(-scores)
        scores = scores[order]
        weights = np.ones(len(order)) if weights is None else weights[order]
        ends = np.flatnonzero(np.append(scores[1:] != scores[:-1], True))
        hits = np.cumsum(weights * is_positive[order])
        return cls(scores[ends], hits[ends], np.cumsum(weights)[ends])

    @property
    def positives(self) -> float:
        return float(self.hits[-1])

    @property
    def false_alarms(self) -> Array:
        return np.asarray(self.flagged - self.hits)

    @property
    def precision(self) -> Array:
        return np.asarray(self.hits / self.flagged)

    @property
    def recall(self) -> Array:
        return np.asarray(self.hits / self.positives)

    @property
    def average_precision(self) -> float:
        """The mean precision with each positive row's score as the threshold, not interpolated."""
        return float(np.diff(self.recall, prepend=0) @ self.precision)

    @property
    def auc(self) -> float:
        """The chance that a positive row scores above a negative one, a tie counting as half."""
        alarms = np.append(0, self.false_alarms)
        return float(np.trapezoid(np.append(0, self.recall), alarms) / alarms[-1])
