"""What this process tells the operating system about its memory."""

import ctypes
import gc
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import psutil

from epochal.app.background import repeating
from epochal.limits import MEBIBYTE

_PERIOD_SECONDS = 5
_GROWTH_WORTH_A_FULL_COLLECTION = 64 * MEBIBYTE
_C_LIBRARY = ctypes.CDLL(None)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def tune_allocators() -> None:
    """Make them return what is freed. Call it before any thread starts or polars is imported."""
    if not (tune := getattr(_C_LIBRARY, "mallopt", None)):
        return
    tune(_M_ARENA_MAX, 1)  # each thread would get a heap, whose end is never trimmed
    # From this size NumPy asks for huge pages, which in the heap would fill its holes again.
    tune(_M_MMAP_THRESHOLD, 4 * MEBIBYTE)
    tune(_M_TRIM_THRESHOLD, 32 * MEBIBYTE)
    # Without this thread, polars' jemalloc returns memory only when it is used again.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "background_thread:true")


def give_back_free_memory() -> None:
    """glibc keeps what was freed, where no budget would count it."""
    gc.collect(generation=1)  # the older objects would stall every thread for a tenth of a second
    if trim := getattr(_C_LIBRARY, "malloc_trim", None):
        trim(0)


def giving_back_free_memory(forget_unused: Callable[[], None]) -> AbstractContextManager[None]:
    """For what no claim covers: a deleted model, the remains of an error, many small requests."""
    process = psutil.Process()
    settled = process.memory_info().rss

    def chore() -> None:
        nonlocal settled
        forget_unused()
        give_back_free_memory()
        if (size := process.memory_info().rss) > settled + _GROWTH_WORTH_A_FULL_COLLECTION:
            gc.collect()
            give_back_free_memory()
            settled = process.memory_info().rss
        settled = min(settled, size)

    return repeating("give back free memory", chore, _PERIOD_SECONDS)


def volunteer_to_be_killed(eagerness: int) -> None:
    """If Linux runs out of memory after all, it should end this process rather than the API."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text(str(eagerness))
