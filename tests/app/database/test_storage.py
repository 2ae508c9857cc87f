import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, insert, select, update

from epochal.app.database import blobs, schema
from epochal.app.database.connection import OUTAGES, Now
from epochal.app.database.startup import open_database
from epochal.app.settings import Settings
from tests.programs import eventually


def own(connection, blob_id, summary=None):
    row = {"id": blob_id, "name": "", "summary": summary or {}, "created_at": 0}
    connection.execute(insert(schema.datasets).values(blob_id=blob_id, **row))


def count(database, table):
    with database.read() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def test_a_blob_comes_back_whole_from_its_chunks(database):
    data = random.Random(0).randbytes(2 * blobs.CHUNK_BYTES + 1)

    with blobs.staged(database, data) as blob_id, database.write() as connection:
        own(connection, blob_id)

    assert count(database, schema.blob_chunks) == 3
    with database.read() as connection:
        assert blobs.read(connection, blob_id) == data


def test_a_blob_goes_with_the_transaction_that_would_have_owned_it(database):
    def store_and_fail():
        with blobs.staged(database, b"data") as blob_id, database.write() as connection:
            own(connection, blob_id)
            raise KeyError

    with pytest.raises(KeyError):
        store_and_fail()

    assert count(database, schema.blobs) == count(database, schema.blob_chunks) == 0


def test_only_old_blobs_without_an_owner_are_abandoned(database):
    with database.write() as connection:
        for blob_id, created_at in {"abandoned": 0, "owned": 0, "staging": time.time()}.items():
            connection.execute(insert(schema.blobs).values(id=blob_id, created_at=created_at))
        own(connection, "owned")

    blobs.discard_abandoned(database)

    with database.read() as connection:
        assert set(connection.scalars(select(schema.blobs.c.id))) == {"owned", "staging"}


def test_json_keeps_order_and_nul_and_turns_nan_into_null(database):
    with blobs.staged(database, b"data") as blob_id, database.write() as connection:
        own(connection, blob_id, {"zebra": "a\0b", "ant": float("nan"), "seed": 2**70})
        stored = connection.scalar(select(schema.datasets.c.summary))

    assert list(stored.items()) == [("zebra", "a\0b"), ("ant", None), ("seed", 2**70)]


def test_writers_that_read_first_lose_no_update(database):
    counter = schema.model_names.c.last_version
    with database.write() as connection:
        connection.execute(insert(schema.model_names).values(name="n", last_version=0))

    def increment(_):
        with database.write() as connection:
            value = connection.scalar(select(counter).with_for_update())
            connection.execute(update(schema.model_names).values(last_version=value + 1))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(increment, range(200)))

    with database.read() as connection:
        assert connection.scalar(select(counter)) == 200


def test_the_database_clock_gives_unix_time(database):
    with database.read() as connection:
        before = time.time()
        assert before - 0.01 <= connection.scalar(select(Now())) <= time.time() + 0.01


def test_postgres_takes_its_locks_from_a_writer_that_falls_silent(postgres, monkeypatch):
    monkeypatch.setattr("epochal.app.database.connection.POSTGRES_SILENT_WRITER_SECONDS", 1)
    database = open_database(Settings(database_url=postgres.create_database()), upgrade=True)
    take_lock = select(func.pg_try_advisory_xact_lock(1))

    def fall_silent_until_another_has_the_lock():
        with database.write() as silent, database.read() as other:
            assert silent.scalar(take_lock)
            eventually(lambda: other.scalar(take_lock), seconds=30)

    with pytest.raises(OUTAGES):
        fall_silent_until_another_has_the_lock()
    database.close()


def test_sqlite_waits_for_the_disk_unless_told_not_to(tmp_path):
    database = open_database(Settings(data_dir=tmp_path, database_url=None), upgrade=True)
    levels = []
    for options in ({}, {"durable": False}, {}):
        with database.write(**options) as connection:
            levels.append(connection.exec_driver_sql("PRAGMA synchronous").scalar())
    database.close()

    normal, full = 1, 2
    assert levels == [full, normal, full]
