"""Loaded models, kept between requests."""

import threading
from typing import NamedTuple

from cachetools import LRUCache, cached

from app.database.connection import Database
from app.models import store
from app.models.document import TrainedModel
from app.settings import Settings


class _Entry(NamedTuple):
    model: TrainedModel
    size: int


class ModelCache:
    """Keeps the most recently used models. An id's model never changes, so none goes stale."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._settings = settings
        self._entries: LRUCache[object, _Entry] = LRUCache(
            settings.model_cache_bytes, getsizeof=lambda entry: entry.size
        )
        # With a condition, requests that miss together load the model once.
        self._entry = cached(self._entries, condition=threading.Condition())(self._load)

    def get(self, reference: str) -> tuple[str, TrainedModel]:
        """The id and the model that the reference means now."""
        with self._database.read() as connection:
            model_id = store.resolve(connection, reference)
        return model_id, self._entry(model_id).model

    def _load(self, model_id: str) -> _Entry:
        with self._database.read() as connection:
            data = store.read_json(connection, model_id)
        # A model larger than the whole cache has it alone, and is not loaded for each request.
        size = min(len(data), self._settings.model_cache_bytes)
        return _Entry(TrainedModel.from_json(data, self._settings), size)
