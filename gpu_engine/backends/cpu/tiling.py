"""Chooses the block of a matrix product that is kept in registers. Shapes alone decide."""

import math
from typing import NamedTuple

from gpu_engine.backends.cpu.target import Target

_SUMS_IN_FLIGHT = 8  # two multiply-add units, each four cycles deep
_WIDEST = 4
_TALLEST = 14
_FETCH_COST = 0.5  # of loading a vector from the L2 cache, relative to one multiply-add


class Tile(NamedTuple):
    rows: int
    vectors: int
    chains: int
    """Partial sums for each element, where the whole product is too small to fill the pipeline."""


def choose_tile(rows: int, share: int, columns: int, target: Target) -> Tile:
    """`share` is how many of the rows one thread takes. It never changes the order of a sum."""
    vectors = math.ceil(columns / target.lanes)
    if rows * vectors <= _SUMS_IN_FLIGHT:
        return Tile(rows, vectors, _SUMS_IN_FLIGHT // (rows * vectors))

    def cost(height: int, width: int) -> float:
        widths = [width] * (vectors // width) + [vectors % width] * bool(vectors % width)
        # A turn of the inner loop takes as long as its multiply-adds, its loads, or one of each.
        turns = sum(max(height * w, height + w, _SUMS_IN_FLIGHT) + _FETCH_COST * w for w in widths)
        return math.ceil(share / height) * (turns + len(widths))

    widest = min(vectors, _SUMS_IN_FLIGHT if rows == 1 else _WIDEST)
    candidates = [
        (height, width)
        for width in range(widest, 0, -1)
        for height in range(1, min(share, _TALLEST) + 1)
        if (height + 1) * width + 1 <= target.registers or height == 1
    ]
    return Tile(*min(candidates, key=lambda size: cost(*size)), chains=1)
