"""Counts what this process answers, and adds that to the database every few seconds.

Every row is counted. Its values are put into the profile's bins for as long as that takes a small
share of the time. Under more load a random sample of requests is, each weighted to stand for the
rest (Horvitz and Thompson, 1952).
"""

import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from random import random

import numpy as np

from epochal.app.background import repeating
from epochal.app.database.connection import OUTAGES, Database
from epochal.app.traffic import store
from epochal.evaluation.drift import Counts
from epochal.features.profile import Profile
from epochal.inference.answers import Answer

log = logging.getLogger(__name__)

FLUSH_SECONDS = 2
SHARE_OF_TIME = 0.005
BURST_SECONDS = 0.1  # spent before any request is passed over
MOST_ROWS_OF_A_REQUEST = 10_000
_SLOWING_SECONDS = 0.01  # each so much beyond the burst divides a request's chance by e


class TrafficCounter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._flush_lock = threading.Lock()
        self._rows: defaultdict[str, int] = defaultdict(int)
        self._binned: defaultdict[str, Counts] = defaultdict(Counts)
        self._profiles: dict[str, Profile] = {}
        self._chance_per_row = 1.0
        self._spent_seconds, self._spent_at = 0.0, time.monotonic()

    def count(self, model_id: str, profile: Profile | None, answer: Answer) -> None:
        """Call it once for each answer that is given. Every prediction passes here."""
        rows = len(answer)
        with self._lock:
            self._rows[model_id] += rows
        chance = self._chance_per_row * rows
        if random() < chance and profile is not None and answer.inputs is not None:
            started, sample, weight = time.thread_time(), None, 1 / min(1, chance)
            if rows > MOST_ROWS_OF_A_REQUEST:
                sample = np.random.default_rng().choice(rows, MOST_ROWS_OF_A_REQUEST, replace=False)
                weight *= rows / MOST_ROWS_OF_A_REQUEST
            counts = Counts.of(profile, answer.inputs, sample, weight)
            with self._lock:
                self._binned[model_id] += counts
                self._profiles[model_id] = profile
                self._spend(time.thread_time() - started)

    def flush(self) -> None:
        """Counts that the database does not take are kept for the next time."""
        with self._flush_lock:
            with self._lock:
                self._spend(0)
                model_ids = sorted({*self._rows, *self._binned})
            for model_id in model_ids:
                self._flush(model_id)

    @contextmanager
    def flushing(self) -> Iterator[None]:
        with repeating("store the counts of traffic", self.flush, FLUSH_SECONDS):
            yield
        try:
            self.flush()
        except OUTAGES as error:
            log.warning("the last counts of traffic are lost: %r", error)

    def _flush(self, model_id: str) -> None:
        with self._lock:
            counts = self._binned.pop(model_id, Counts()) + Counts(self._rows.pop(model_id, 0))
            profile = self._profiles.pop(model_id, None)
        try:
            with self._database.write(durable=False) as connection:
                store.add(connection, model_id, profile, counts)
        except OUTAGES:
            with self._lock:
                self._binned[model_id] += counts
                if profile is not None:
                    self._profiles[model_id] = profile
            raise

    def _spend(self, seconds: float) -> None:
        """A leaky bucket: time that was spent on binning is forgiven at `SHARE_OF_TIME`."""
        now = time.monotonic()
        forgiven = SHARE_OF_TIME * (now - self._spent_at)
        spent = max(0, self._spent_seconds - forgiven) + min(seconds, BURST_SECONDS)
        self._spent_seconds, self._spent_at = spent, now
        self._chance_per_row = math.exp(-max(0, spent - BURST_SECONDS) / _SLOWING_SECONDS)
