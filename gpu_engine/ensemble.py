"""The mean output of networks that differ only in their weights."""

from collections.abc import Iterable

import numpy as np

from gpu_engine.graph.values import Array


def ensemble_mean(outputs: Iterable[Array], masks: Array | None = None) -> Array:
    """Average the members' outputs into a new array.

    With `masks`, of shape [member, row], each member gives outputs only for its own rows, and a
    row's mean is over the members that have it.
    """
    members = iter(outputs)
    first = next(members)
    if masks is None:
        total, count = first.copy(), 1
        for output in members:
            total += output
            count += 1
        return total if count == 1 else total / count
    total = np.zeros((masks.shape[1], *first.shape[1:]), first.dtype)
    total[masks[0]] = first
    for output, mask in zip(members, masks[1:], strict=True):
        total[mask] += output
    mean: Array = (total.T / masks.sum(axis=0).astype(total.dtype)).T
    return mean
