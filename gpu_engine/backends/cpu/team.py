"""The threads that run a routine together, and how many of them it pays to use just now."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from gpu_engine.compiler.memory import LINE
from gpu_engine.compiler.plan import Routine

_OPERATIONS_PER_THREAD = 1_500_000  # with fewer in a step, the barriers cost more than they gain
_ROWS_PER_THREAD = 4

_WINDOW_SECONDS = 0.04
_STARVED_SHARE = 0.75
_SHORTEST_PAUSE, _LONGEST_PAUSE = 4, 64  # in windows


def team_size(routine: Routine, cores: int) -> int:
    if os.name != "posix":  # the barrier calls sched_yield and usleep
        return 1
    by_work = routine.operations // _OPERATIONS_PER_THREAD
    return max(1, min(cores, by_work, routine.batch_size // _ROWS_PER_THREAD))


class Staffing:
    """A team moves at the pace of its slowest thread, so one on a busy core is better left out.

    Once threads are seen to go without a core, the team tries a window without them and keeps the
    faster size. A small team tries the full size again, less and less often while that loses.
    """

    def __init__(self, full: int) -> None:
        self.size = self._full = full
        self._before_trial: tuple[int, float] | None = None
        self._pause = _SHORTEST_PAUSE
        self._windows_to_wait = 0

    def observe(self, speed: float, starved: int) -> None:
        """Take note of a window that ran at the current size."""
        self._windows_to_wait -= 1
        if self._before_trial:
            earlier_size, earlier_speed = self._before_trial
            self._before_trial, self._windows_to_wait = None, self._pause
            if speed > earlier_speed:
                self._windows_to_wait = self._pause = _SHORTEST_PAUSE
            else:
                self.size, self._pause = earlier_size, min(2 * self._pause, _LONGEST_PAUSE)
        elif self._windows_to_wait <= 0 and (starved or self.size < self._full):
            self._before_trial = self.size, speed
            self.size = self._full if self.size < self._full else max(1, self.size - starved)


@dataclass
class _Window:
    rows: int = 0
    seconds: float = 0
    busy_seconds: dict[int, float] = field(default_factory=dict)


class Team:
    def __init__(self, size: int) -> None:
        self._pool = ThreadPoolExecutor(size, "epochal-kernel") if size > 1 else None
        self._staffing = Staffing(size)
        self._window = _Window()
        self._counters = np.zeros(LINE, np.int64)
        self.arrivals = self._counters[LINE // 2 :].ctypes.data  # alone in its cache line

    def run(self, work: Callable[[int, int], None], rows: int) -> None:
        """Call `work(threads, thread)` on each thread, and wait for them all."""
        if self._pool is None:
            work(1, 0)
            return
        threads, window = self._staffing.size, self._window

        def take_part(thread: int) -> None:
            before = time.thread_time()
            work(threads, thread)
            busy = time.thread_time() - before
            window.busy_seconds[thread] = window.busy_seconds.get(thread, 0) + busy

        self._counters.fill(0)
        started = time.perf_counter()
        for member in [self._pool.submit(take_part, thread) for thread in range(threads)]:
            member.result()
        window.rows += rows
        window.seconds += time.perf_counter() - started
        if window.seconds >= _WINDOW_SECONDS:
            enough = _STARVED_SHARE * window.seconds
            starved = sum(busy < enough for busy in window.busy_seconds.values())
            self._staffing.observe(window.rows / window.seconds, starved)
            self._window = _Window()
