"""The threads that run a routine together."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gpu_engine.compiler.memory import LINE
from gpu_engine.compiler.plan import Routine

_OPERATIONS_PER_THREAD = 1_500_000  # with fewer in a step, the barriers cost more than they gain
_ROWS_PER_THREAD = 4


def team_size(routine: Routine, cores: int) -> int:
    if os.name != "posix":  # the barrier calls sched_yield and usleep
        return 1
    by_work = routine.operations // _OPERATIONS_PER_THREAD
    return max(1, min(cores, by_work, routine.batch_size // _ROWS_PER_THREAD))


class Team:
    def __init__(self, size: int) -> None:
        self._size = size
        self._pool = ThreadPoolExecutor(size, "epochal-kernel")
        self._counters = np.zeros(LINE, np.int64)
        self.arrivals = self._counters[LINE // 2 :].ctypes.data  # alone in its cache line

    def run(self, work: Callable[[int, int], None]) -> None:
        """Call `work(threads, thread)` on each thread, and wait for them all."""
        if self._size == 1:
            work(1, 0)
            return
        self._counters.fill(0)
        members = [self._pool.submit(work, self._size, thread) for thread in range(self._size)]
        for member in members:
            member.result()
