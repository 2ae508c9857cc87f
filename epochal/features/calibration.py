"""Temperature scaling (Guo et al., 2017): probabilities that are right as often as they say."""

import numpy as np

from epochal.tables.columns import Array

_CANDIDATES = np.geomspace(1 / 4, 4, 41)
_MOST_NUMBERS = 1_000_000


def tempered(probabilities: Array, temperature: float) -> Array:
    powers = (probabilities / probabilities.max(axis=1, keepdims=True)) ** (1 / temperature)
    shares: Array = powers / powers.sum(axis=1, keepdims=True)
    return shares


def best_temperature(truth: Array, probabilities: Array, weights: Array | None) -> float:
    """The one with the least log loss on rows that were held out."""
    every = slice(None, None, 1 + probabilities.size // _MOST_NUMBERS)
    truth, probabilities = truth[every], probabilities[every]
    # As Platt (1999) has it, n rows that are all right show a chance of (n + 1) / (n + 2), not 1.
    smoothing = 1 / (len(truth) + 2)

    def loss(temperature: float) -> float:
        logs = np.log(np.maximum(tempered(probabilities, temperature), 1e-30))
        losses = (1 - smoothing) * logs[np.arange(len(truth)), truth] + smoothing * logs.mean(
            axis=1
        )
        return -float(
            np.average(losses, weights=None if weights is None else weights[every] + 1e-9)
        )

    return round(float(min(_CANDIDATES, key=loss)), 3)
