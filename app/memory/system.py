"""What this process tells the operating system about its memory."""

import ctypes
import gc
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from epochal.app.background import repeating

_PERIOD_SECONDS = 5


def give_back_free_memory() -> None:
    """glibc keeps what a thread has freed for that thread, where no budget would count it."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def giving_back_free_memory() -> AbstractContextManager[None]:
    """Also what no claim covers: a deleted model, the remains of an error, many small requests."""
    return repeating("give back free memory", give_back_free_memory, _PERIOD_SECONDS)


def volunteer_to_be_killed(eagerness: int) -> None:
    """If Linux runs out of memory after all, it should end this process rather than the API."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text(str(eagerness))
