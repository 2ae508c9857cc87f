"""A deletion gives its room back to the disk, and takes little on the way."""

import shutil
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from unittest.mock import Mock

import numpy as np
import pytest
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from epochal.app.database import blobs
from epochal.app.database.connection import SQLITE_KEPT_LOG_BYTES
from epochal.app.database.schema import blob_chunks
from epochal.app.database.startup import open_database
from epochal.app.settings import Settings
from epochal.limits import MEBIBYTE
from tests.programs import eventually
from tests.service import Deployment, expect, expect_problem, line_job, warning_codes
from tests.tabular import npz


def folder_bytes(file):
    return sum(each.stat().st_size for each in (file, file.with_name(f"{file.name}-wal")))


def make_as_an_earlier_release_did(file):
    with closing(sqlite3.connect(file)) as sqlite:
        sqlite.executescript("PRAGMA journal_mode = WAL; CREATE TABLE earlier (x)")
        sqlite.executescript("INSERT INTO earlier VALUES ('kept')")


@pytest.mark.parametrize("is_new", [True, False], ids=["new file", "earlier file"])
def test_deleting_a_dataset_shrinks_the_file_and_takes_little_room(tmp_path, is_new):
    file = tmp_path / "epochal.db"
    if not is_new:
        make_as_an_earlier_release_did(file)
    random = np.random.default_rng(0)
    with Deployment(tmp_path, database_url=f"sqlite:///{file}") as deployment:
        api = deployment.serve(workers=0)
        gone, kept = (
            expect(api.post("/datasets", content=npz(x=random.random((rows, 1000), "f4"))), 201)
            for rows in (10_000, 1000)
        )
        sizes = [folder_bytes(file)]
        assert file.stat().st_size > 30 * MEBIBYTE

        assert api.delete(f"/datasets/{gone['id']}").status_code == 204

        def has_shrunk():
            sizes.append(folder_bytes(file))
            return file.stat().st_size < 6 * MEBIBYTE

        eventually(has_shrunk)
        # What the uploads left in the log must still reach the file.
        assert max(sizes) < sizes[0] + SQLITE_KEPT_LOG_BYTES
        expect(api.get(f"/datasets/{kept['id']}/rows", params={"limit": 1}), 200)


def test_an_earlier_file_opens_whole_when_there_is_no_room_to_rewrite_it(
    tmp_path, monkeypatch, caplog
):
    file, usage = tmp_path / "epochal.db", shutil.disk_usage(tmp_path)
    make_as_an_earlier_release_did(file)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=0))

    database = open_database(Settings(database_url=f"sqlite:///{file}"), upgrade=True)

    with closing(database), database.read() as connection:
        assert connection.exec_driver_sql("SELECT x FROM earlier").all() == [("kept",)]
    assert "will not shrink" in caplog.text


@pytest.mark.parametrize("is_new", [True, False], ids=["new file", "earlier file"])
def test_a_database_is_private_even_in_a_shared_folder(tmp_path, is_new):
    file = tmp_path / "epochal.db"
    if not is_new:
        make_as_an_earlier_release_did(file)
        file.chmod(0o644)
    with closing(open_database(Settings(database_url=f"sqlite:///{file}"), upgrade=True)):
        modes = {stat.S_IMODE(each.stat().st_mode) for each in (file, tmp_path / "epochal.db-wal")}
    assert modes == {0o600}


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=150m", "tmpfs", folder]
    if sys.platform != "linux" or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a file system")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_on_a_disk_without_a_free_byte_deleting_works_and_makes_room(tmp_path, small_disk):
    file = npz(x=np.random.default_rng(0).random((8000, 1000), "f4"))
    with Deployment(tmp_path, data_dir=small_disk) as deployment:
        api = deployment.serve(workers=0)
        dataset = expect(api.post("/datasets", content=file), 201)
        spare, log = small_disk / "epochal.db.spare", small_disk / "epochal.db-wal"
        with closing(sqlite3.connect(small_disk / "epochal.db")) as sqlite:
            eventually(
                lambda: sqlite.execute("PRAGMA wal_checkpoint(TRUNCATE)") and not log.stat().st_size
            )
        eventually(lambda: spare.stat().st_size > 30 * MEBIBYTE, ignoring=FileNotFoundError)
        (small_disk / "others").write_bytes(bytes(shutil.disk_usage(small_disk).free))
        expect_problem(api.post("/datasets", content=file), 503, "disk_full")
        expect_problem(api.post("/jobs", json=line_job()), 503, "database_unavailable")
        assert warning_codes(expect(api.get("/health/ready"))) == ["database_unwritable"]

        expect(api.delete(f"/datasets/{dataset['id']}"), 204)

        eventually(lambda: (small_disk / "epochal.db").stat().st_size < 2 * MEBIBYTE)
        assert expect(api.get("/health/ready"))["status"] == "ok"
        api.submit(line_job())


def test_chunks_that_an_outage_kept_from_being_cleared_go_once_it_is_over(database, monkeypatch):
    outage = Mock(side_effect=OperationalError("", None, OSError("disk full")))
    with blobs.staged(database, b"owned by no row"):
        monkeypatch.setattr(database, "write", outage)
    monkeypatch.undo()

    blobs.discard_abandoned(database)

    with database.read() as connection:
        assert connection.execute(select(blob_chunks)).all() == []
