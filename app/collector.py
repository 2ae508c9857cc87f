"""Python's cycle collector, tuned for processes that make large lists of plain values."""

import gc

_ALLOCATIONS_BETWEEN_RUNS = 50_000


def spare_the_collector() -> None:
    """Call it after the imports. By default, each large answer has every module scanned anew."""
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_RUNS)
