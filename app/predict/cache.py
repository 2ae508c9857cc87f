"""Loaded models and what they are called, so that a request for one needs no SQL."""

import itertools
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

from cachetools import LRUCache, cached

from epochal.app.background import repeating
from epochal.app.database.connection import Database
from epochal.app.models import store
from epochal.app.predict.served import Served
from epochal.app.settings import Settings
from epochal.app.traffic.counter import TrafficCounter
from epochal.memory import unreserve
from epochal.model.document import TrainedModel
from epochal.problems import Problem

REFRESH_SECONDS = 0.25
_LEAST_BYTES = 2**16  # even the tiniest model has its Python objects


class ModelCache:
    """Keeps the most recently used models. An id's model never changes, but a name's may."""

    def __init__(
        self,
        database: Database,
        settings: Settings,
        on_overflow: Callable[[int], bool] = lambda size: True,
    ) -> None:
        """`on_overflow` is told by how many bytes the loaded models exceed the cache's size, and
        says whether they may.
        """
        self._on_overflow = on_overflow
        self._database = database
        self._settings = settings
        self.traffic = TrafficCounter(database)
        self._lock = threading.Lock()  # never held during a query
        self._models: LRUCache[str, Served] = LRUCache(settings.model_cache_bytes, self._weight)
        # With a condition, requests that miss together load the model once.
        self._by_id = cached(self._models, str, self._lock, threading.Condition(self._lock))(
            self._load
        )
        self._ids: dict[str, str] = {}
        self._refreshes = itertools.count(1)
        self._latest_refresh = 0

    def loaded(self, reference: str) -> Served | None:
        """The model, if it can be had without waiting."""
        with self._lock:
            try:
                return self._models[self._ids[reference]]
            except KeyError:
                return None

    def find(self, reference: str) -> Served:
        if served := self.loaded(reference):
            return served
        model_id = self._resolve(reference)
        try:
            served = self._by_id(model_id)
        except Problem as problem:
            if problem.code != "model_not_found":
                raise
            served = self._by_id(self._resolve(reference))  # replaced and deleted just now
        self.refresh()
        return served

    def get(self, reference: str) -> tuple[str, TrainedModel]:
        served = self.find(reference)
        return served.id, served.model

    def refresh(self) -> None:
        """Learn what the loaded models are called now, and forget those that were deleted."""
        with self._lock:
            number, model_ids = next(self._refreshes), set(self._models)
        ids = {}
        if model_ids:
            with self._database.read() as connection:
                ids = store.references(connection, model_ids)
        with self._lock:
            if number > self._latest_refresh:  # a slow query must not undo a later one
                self._latest_refresh, self._ids = number, ids
            for deleted in model_ids - ids.keys():
                self._models.pop(deleted, None)
            self._report_overflow()

    def refreshing(self) -> AbstractContextManager[None]:
        """Follow what other processes change. While the database is down, all stays as it was."""
        return repeating("look for new serving versions", self.refresh, REFRESH_SECONDS)

    def _resolve(self, reference: str) -> str:
        with self._database.read() as connection:
            return store.resolve(connection, reference)

    def _load(self, model_id: str) -> Served:
        with self._database.read() as connection:
            data = store.read_json(connection, model_id)
        model = TrainedModel.from_json(data, self._settings)
        unreserve(store.loading(model_id))  # from here on, the cache accounts for it
        count = partial(self.traffic.count, model_id, model.file.profile)
        return Served(model_id, model, len(data), self._settings, self._weigh_again, count)

    def _weight(self, served: Served) -> int:
        # An oversized model evicts all others, rather than being loaded for each request.
        return min(max(served.bytes_held, _LEAST_BYTES), self._settings.model_cache_bytes)

    def _weigh_again(self, model_id: str) -> None:
        with self._lock:
            if served := self._models.pop(model_id, None):
                self._models[model_id] = served
            self._report_overflow()

    def _report_overflow(self) -> None:
        # Only a model that fills the cache alone can be larger than it.
        held = self._models[next(iter(self._models))].bytes_held if len(self._models) == 1 else 0
        if not self._on_overflow(max(0, held - self._settings.model_cache_bytes)):
            self._models.clear()
