"""How `EPOCHAL_MEMORY_BYTES` is divided.

Idle processes and the model cache come off first. Of the rest, a part is kept for predictions.
Uploads, planning, evaluation and jobs share what is left, and predictions may borrow from it.
"""

import logging
import threading
import time
from dataclasses import dataclass
from typing import Self

from epochal.app.memory.ledger import Ledger
from epochal.app.settings import Settings
from epochal.limits import MEBIBYTE

log = logging.getLogger(__name__)

# With its libraries and the compiler loaded, and its small caches full.
_PROCESS_BYTES = 256 * MEBIBYTE
_IDLE_READER_BYTES = 96 * MEBIBYTE
_LEAST_FOR_WORK = 256 * MEBIBYTE  # however small the budget, small work gets done
_MOST_KEPT_FOR_PREDICTIONS = 1024 * MEBIBYTE
POLL_SECONDS = 0.02
_PATIENCE_SECONDS = 1  # then a worker looks whether its job is still wanted


class ApiBudget:
    """The API's entry in the ledger, which all its requests draw on."""

    def __init__(self, settings: Settings, workers: int) -> None:
        idle = _PROCESS_BYTES * (1 + workers) + _IDLE_READER_BYTES + settings.model_cache_bytes
        for_work = max(settings.memory_bytes - idle, _LEAST_FOR_WORK)
        if idle + for_work > settings.memory_bytes:
            log.warning(
                "EPOCHAL_MEMORY_BYTES is %d MiB, too little for %d worker(s): the service may take "
                "%d MiB, and refuses large data. Give it more, or start fewer workers",
                settings.memory_bytes // MEBIBYTE,
                workers,
                (idle + for_work) // MEBIBYTE,
            )
        kept = min(for_work // 4, _MOST_KEPT_FOR_PREDICTIONS)
        self.capacity = for_work - kept
        self.ledger = Ledger.create(self.capacity, workers)
        self.predictions, self.others = Share(self, kept), Share(self, 0)
        self.is_room_wanted = False
        self._cache_overflow = 0
        self._lock = threading.Lock()

    @property
    def reserved(self) -> int:
        return self.held_for_long + self.predictions.held + self.others.held

    @property
    def held_for_long(self) -> int:
        """What no request will give back by ending."""
        return self.ledger.reserved_by_workers + self._cache_overflow

    def count_cache_overflow(self, size: int) -> bool:
        """A model that is larger than the whole cache may stay, until its room is wanted."""
        with self._lock:
            fits = self.ledger.reserved_by_workers + size <= self.capacity
            may_stay, self.is_room_wanted = not size or (fits and not self.is_room_wanted), False
            if (counted := size * may_stay) != self._cache_overflow:
                self._cache_overflow = counted
                self.ledger.write(self._entry)
        return may_stay

    def try_to_add(self, share: Share, size: int) -> bool:
        with self._lock:
            before = self._entry
            share.held += size
            self.ledger.write(self._entry)
            if self._entry <= before or self.ledger.reserved <= self.capacity:
                return True
            share.held -= size
            self.ledger.write(before)
            return False

    @property
    def _entry(self) -> int:
        shares = (self.predictions, self.others)
        return self._cache_overflow + sum(max(0, each.held - each.kept) for each in shares)


@dataclass
class Share:
    """One kind of request. What is `kept` for it, no other work can take."""

    budget: ApiBudget
    kept: int
    held: int = 0

    @property
    def most(self) -> int:
        return self.kept + self.budget.capacity

    @property
    def most_for_now(self) -> int:
        return self.kept + max(0, self.budget.capacity - self.budget.held_for_long)

    def try_to_add(self, size: int) -> bool:
        return self.budget.try_to_add(self, size)


class WorkerBudget:
    """A worker's entry in the ledger. It goes before requests, which soon end."""

    def __init__(self, ledger: Ledger) -> None:
        self.most = self.most_for_now = ledger.capacity
        self._ledger = ledger
        self._held = 0
        ledger.write(0)

    @classmethod
    def alone(cls, settings: Settings) -> Self:
        """For a worker that no `epochal serve` started."""
        capacity = max(settings.memory_bytes - _PROCESS_BYTES, _LEAST_FOR_WORK)
        return cls(Ledger.create(capacity, workers=1).of_worker(0))

    def try_to_add(self, size: int) -> bool:
        self._ledger.write(self._held + size)
        if size > 0 and not self._has_room():
            self._ledger.write(self._held)
            return False
        self._held += size
        return True

    def _has_room(self) -> bool:
        """While our entry stands, no request gets more. So wait for those that run to end."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._ledger.reserved > self.most:
            if self._ledger.reserved_by_workers > self.most or time.monotonic() > deadline:
                return False
            time.sleep(POLL_SECONDS)
        return True
