"""The memory that one request or job holds.

A claim grows while there is room. When there is none, its work is stopped and gives everything
back, and starts again once all that it needs is free. No one waits while holding, so waiting
cannot deadlock.
"""

import threading
from collections.abc import Callable
from typing import Protocol

from epochal.app.memory.system import give_back_free_memory
from epochal.limits import MEBIBYTE
from epochal.memory import current_account
from epochal.problems import TooLarge

UNCOUNTED_BYTES = 2 * MEBIBYTE  # so little never waits; the number of threads bounds its sum
_WORTH_GIVING_BACK = 64 * MEBIBYTE


class Interruption(BaseException):
    """Not an error of the work, so `except Exception` lets it pass."""


class MustWait(Interruption):
    pass


class Abandoned(Interruption):
    pass


class Pool(Protocol):
    @property
    def most(self) -> int:
        """What one claim can get when there is no other."""

    @property
    def most_for_now(self) -> int:
        """What it can get once the work that soon ends has ended."""

    def try_to_add(self, size: int) -> bool:
        """A negative size gives memory back, which always succeeds."""


class Claim:
    def __init__(self, pool: Pool) -> None:
        self.is_abandoned = False
        self.needed = 0
        self._expected = 0
        self._pool = pool
        self._held = 0
        self._has_turn = False
        self._needs: dict[str, int] = {}
        self._lock = threading.RLock()  # a prediction's blocks run on several threads

    @property
    def wanted(self) -> int:
        return max(self.needed, min(self._expected, self._pool.most_for_now))

    def try_to_take_turn(self) -> bool:
        """Hold what the work is known to want. Until then it may take only what is uncounted."""
        self._has_turn = self._try_to_hold(self.wanted)
        return self._has_turn

    def run[Result](self, work: Callable[[], Result]) -> Result:
        """Raises `MustWait` if it is to be run again, after `release` and a new turn."""
        with current_account.set(self):
            self.stop_if_abandoned()
            return work()

    def reserve(self, size: int, what: str) -> None:
        with self._lock:
            self._needs[what] = max(size, self._needs.get(what, 0))
            check_fits(self._needs, self._pool)
            self.needed = sum(self._needs.values())
            self._grow_to(self.needed)

    def unreserve(self, what: str) -> None:
        with self._lock:
            self._expected = max(self._expected, self.needed)  # which a new start would need again
            self.needed -= self._needs.pop(what, 0)

    def expect(self, size: int) -> None:
        """Hold so much in all, or as much as can be had: it is a guess, which refuses nothing."""
        with self._lock:
            self._expected = max(self._expected, size)
            self._grow_to(self.wanted)

    def stop_if_abandoned(self) -> None:
        if self.is_abandoned:
            raise Abandoned

    @property
    def holds_much(self) -> bool:
        return self._held >= _WORTH_GIVING_BACK

    def release(self) -> None:
        """If it `holds_much`, this takes some milliseconds."""
        if self.holds_much:
            give_back_free_memory()
        self._has_turn = False
        self._try_to_hold(0)

    def _grow_to(self, size: int) -> None:
        self.stop_if_abandoned()
        if size <= max(self._held, UNCOUNTED_BYTES) or (self._has_turn and self._try_to_hold(size)):
            return
        # Work that keeps growing should not have to start over at every step.
        self._expected = max(self._expected, 2 * self._held)
        raise MustWait

    def _try_to_hold(self, size: int) -> bool:
        if is_held := size == self._held or self._pool.try_to_add(size - self._held):
            self._held = size
        return is_held


def expect(size: int) -> None:
    """`Claim.expect` for the work that is running."""
    if isinstance(claim := current_account.get(), Claim):
        claim.expect(size)


def check_fits(needs: dict[str, int], pool: Pool) -> None:
    """Refuse work for which no wait would make room."""
    if (total := sum(needs.values())) <= (most := pool.most):
        return
    largest = max(needs, key=needs.__getitem__)
    detail = (
        f"{largest} needs too much memory: with it, this takes at least {total // MEBIBYTE:,} MiB, "
        f"and {most // MEBIBYTE:,} MiB of EPOCHAL_MEMORY_BYTES can go to one request or job. "
        "Use less data at once or a smaller model, or give the service more memory."
    )
    raise TooLarge("limit_exceeded", detail)
