"""Python's cycle collector, tuned for processes that make large lists of plain values."""

import gc

_ALLOCATIONS_BETWEEN_RUNS = 50_000


def collect_less_often() -> None:
    """Before the imports, this saves a tenth of their time."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_RUNS)


def spare_the_collector() -> None:
    """Call it after the imports. By default, each large answer has every module scanned anew."""
    gc.freeze()
    collect_less_often()
