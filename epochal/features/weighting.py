"""How much weighted rows tell."""

from epochal.tables.columns import Array


def effective_rows(count: int, weights: Array | None) -> float:
    """As many rows of equal weight would give a mean as exactly (Kish, 1965)."""
    if weights is None or not count:
        return count
    weights = weights / weights.max()
    return float(weights.sum() ** 2 / (weights @ weights))
