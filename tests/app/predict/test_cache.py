import gc
import tracemalloc

import numpy as np
import pytest

from epochal.app.database import blobs
from epochal.app.models import store
from epochal.app.predict.cache import ModelCache
from epochal.pipeline import predict_rows
from tests.service import line_job
from tests.tabular import dense, refused, trained

NUMPY_ARRAYS = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
WEIGHT_BYTES = 700 * 700 * 4


@pytest.fixture(scope="module")
def model():
    job = line_job()
    return trained(job["data"], target="y", network=dense(100, 100), training={"epochs": 1})


@pytest.fixture
def publish(database, model):
    def publish(name):
        with blobs.staged(database, model.to_json()) as blob, database.write() as connection:
            return store.add(connection, model.describe(), blob, name=name, promote=True).id

    return publish


def test_the_cache_keeps_recent_models_within_its_bound(database, settings, model, publish):
    room_for_two = settings.model_copy(update={"model_cache_bytes": 2 * len(model.to_json())})
    cache = ModelCache(database, room_for_two)
    for name in "abc":
        publish(name)
        cache.find(name)
    assert [cache.loaded(name) is not None for name in "abc"] == [False, True, True]

    predict_rows(cache.find("c").model, [1])  # its compiled copy takes room too

    assert [cache.loaded(name) is not None for name in "abc"] == [False, False, True]


def test_an_evicted_model_is_freed_without_the_cycle_collector(database, settings):
    big = trained(line_job()["data"], target="y", network=dense(700, 700), training={"epochs": 1})
    data, held = big.to_json(), []
    cache = ModelCache(database, settings.model_copy(update={"model_cache_bytes": 1}))
    gc.disable()
    tracemalloc.start()
    try:
        for name in "abcde":
            with blobs.staged(database, data) as blob, database.write() as connection:
                store.add(connection, big.describe(), blob, name=name, promote=True)
            predict_rows(cache.find(name).model, [1])
            held.append(tracemalloc.take_snapshot().filter_traces([NUMPY_ARRAYS]))
    finally:
        tracemalloc.stop()
        gc.enable()

    sizes = [sum(trace.size for trace in snapshot.traces) for snapshot in held]
    assert sizes[0] > WEIGHT_BYTES
    assert sizes[-1] - sizes[0] < WEIGHT_BYTES


def test_a_refresh_follows_switches_and_deletions(database, settings, publish):
    cache, first = ModelCache(database, settings), publish("line")
    served = cache.find("line")
    assert cache.loaded(first) is cache.loaded("line:1") is served

    second = publish("line")
    cache.refresh()
    assert (cache.find("line").id, cache.loaded("line:1")) == (second, served)

    with database.write() as connection:
        store.remove(connection, first)
    cache.refresh()
    with refused("model_not_found"):
        cache.find(first)
