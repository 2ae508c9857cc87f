"""The order in which each epoch visits the rows."""

from collections.abc import Iterator

import numpy as np

from gpu_engine.graph.values import Array


def shuffles(rows: int, seed: int, first_epoch: int) -> Iterator[Array]:
    """A function of seed and epoch alone, so that a continued run repeats an unbroken one.

    Sorting random keys is faster than NumPy's `permutation`, and unlike it is promised to give
    the same order in every release. Each key carries its row's number in its lowest bits.
    """
    generator = np.random.PCG64(seed).advance(first_epoch * rows)
    numbers, width = np.arange(rows, dtype=np.uint64), np.uint64(rows.bit_length())
    mask = np.uint64(2 ** int(width) - 1)
    while True:
        keys = generator.random_raw(rows)
        keys <<= width
        keys |= numbers
        keys.sort()
        keys &= mask
        yield keys.view(np.int64)
