"""Fitting the probability from which a model answers with its positive class."""

import numpy as np

from epochal.features.ranking import Ranking
from epochal.features.weighting import effective_rows
from epochal.problems import Notice
from epochal.spec.threshold import Costs, ThresholdAim
from epochal.tables.columns import Array

_MARGIN = 1e-12  # keeps a threshold between 0 and 1
_FEWEST_POSITIVES = 20


def fit_threshold(
    aim: ThresholdAim,
    is_positive: Array,
    scores: Array,
    weights: Array | None,
    warnings: list[Notice],
) -> float:
    """From held-out rows, which have both classes."""
    weights = np.ones(len(scores)) if weights is None else weights / weights.mean()
    ranking, count = Ranking.of(is_positive, scores, weights), int(is_positive.sum())
    positives = effective_rows(count, weights[is_positive])
    # Cut 0 flags no row, and cut i the rows with the i highest scores.
    bounds = np.concatenate([[1], ranking.scores, [0]])
    cuts = np.clip((bounds[:-1] + bounds[1:]) / 2, _MARGIN, 1 - _MARGIN)
    if positives < _FEWEST_POSITIVES:
        worth = f", which by their weights count as {positives:.1f}" if positives < count else ""
        detail = (
            f"The threshold rests on {count} held-out rows of the positive class{worth}, so on "
            "new rows it may miss its aim widely. Add rows, or hold out more."
        )
        warnings.append(Notice(code="threshold_uncertain", detail=detail))
    if aim.cost:
        return _cheapest(aim.cost, ranking, cuts, is_positive, scores, weights)
    if aim.recall:
        # A new positive row is as likely to rank last as any of these, so it counts as a miss.
        wanted = min(1, aim.recall * (positives + 1) / positives)
        return float(cuts[1 + np.argmax(ranking.recall >= wanted)])
    assert aim.precision is not None
    return float(cuts[1 + _most_flagged(aim.precision, ranking, weights, warnings)])


def _most_flagged(
    precision: float, ranking: Ranking, weights: Array, warnings: list[Notice]
) -> int:
    # One more false alarm is assumed, or a lucky first row would meet any aim.
    cautious = ranking.hits / (
        ranking.flagged + len(weights) / effective_rows(len(weights), weights)
    )
    if len(enough := np.flatnonzero(cautious >= precision)):
        # False alarms after the last hit would only use up the margin.
        return int(np.argmax(ranking.hits == ranking.hits[enough[-1]]))
    best = int(cautious.argmax())
    detail = (
        f"The held-out rows show no threshold with a precision of {precision:g}. The model has "
        f"the nearest: {ranking.precision[best]:.3g} on {ranking.flagged[best]:,.0f} flagged "
        f"rows, at a recall of {ranking.recall[best]:.3g}."
    )
    warnings.append(Notice(code="threshold_not_met", detail=detail))
    return best


def _cheapest(
    costs: Costs, ranking: Ranking, cuts: Array, is_positive: Array, scores: Array, weights: Array
) -> float:
    """The cut that costs these rows least, unless the one in theory does as well within noise.

    For true probabilities that is a / (a + b) (Elkan, 2001), and it does not move with the sample.
    """
    alarm, miss = costs.false_positive, costs.false_negative
    savings = np.append(0, miss * ranking.hits - alarm * ranking.false_alarms)
    observed = float(cuts[savings.argmax()])
    in_theory = float(np.clip(alarm / (alarm + miss), _MARGIN, 1 - _MARGIN))
    flags = (scores > observed).astype(float) - (scores > in_theory)
    gains = flags * np.where(is_positive, miss, -alarm) * weights
    return observed if gains.sum() > np.linalg.norm(gains) else in_theory
