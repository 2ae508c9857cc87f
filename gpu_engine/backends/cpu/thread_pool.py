"""The thread pool that runs a routine. It uses fewer threads while some cores are busy."""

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


def choose_thread_count(routine: Routine, cores: int) -> int:
    """The most threads that the routine has enough work for."""
    if os.name != "posix":  # the barrier calls sched_yield and usleep
        return 1
    by_work = routine.operations // _OPERATIONS_PER_THREAD
    return max(1, min(cores, by_work, routine.batch_size // _ROWS_PER_THREAD))


class PoolSizer:
    """Chooses how many of a pool's threads to use, from the speed measured in each time window.

    Every thread waits for the slowest at each barrier, so one on a busy core slows them all. When
    threads are starved of CPU time, the pool tries one window without them and keeps the faster
    size. A reduced pool tries its full size again, with exponential backoff while that is slower.
    """

    def __init__(self, full: int) -> None:
        self.size = self._full = full
        self._before_trial: tuple[int, float] | None = None
        self._pause = _SHORTEST_PAUSE
        self._windows_to_wait = 0

    def observe(self, speed: float, starved: int) -> None:
        """Record a window at the current size, in which `starved` threads lacked CPU time."""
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


class ThreadPool:
    def __init__(self, size: int) -> None:
        self._executor = ThreadPoolExecutor(size, "epochal-kernel") if size > 1 else None
        self._sizer = PoolSizer(size)
        self._window = _Window()
        self._counters = np.zeros(LINE, np.int64)
        self.arrivals = self._counters[LINE // 2 :].ctypes.data  # alone in its cache line

    def run(self, work: Callable[[int, int], None], rows: int) -> None:
        """Call `work(threads, thread)` on each thread, and wait for them all."""
        if self._executor is None:
            work(1, 0)
            return
        threads, window = self._sizer.size, self._window

        def timed_work(thread: int) -> None:
            before = time.thread_time()
            work(threads, thread)
            busy = time.thread_time() - before
            window.busy_seconds[thread] = window.busy_seconds.get(thread, 0) + busy

        self._counters.fill(0)
        started = time.perf_counter()
        for future in [self._executor.submit(timed_work, thread) for thread in range(threads)]:
            future.result()
        window.rows += rows
        window.seconds += time.perf_counter() - started
        if window.seconds >= _WINDOW_SECONDS:
            enough = _STARVED_SHARE * window.seconds
            starved = sum(busy < enough for busy in window.busy_seconds.values())
            self._sizer.observe(window.rows / window.seconds, starved)
            self._window = _Window()
