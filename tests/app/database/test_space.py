"""A deletion gives its room back to the disk, and takes little on the way."""

import shutil
import sqlite3
import stat
from contextlib import closing

import numpy as np
import pytest

from epochal.app.database.connection import SQLITE_KEPT_LOG_BYTES
from epochal.app.database.startup import open_database
from epochal.app.settings import Settings
from epochal.limits import MEBIBYTE
from tests.programs import eventually
from tests.service import Deployment, expect
from tests.tabular import npz


def folder_bytes(file):
    return sum(each.stat().st_size for each in file.parent.glob(f"{file.name}*"))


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


def test_a_new_database_is_private_even_in_a_shared_folder(tmp_path):
    file = tmp_path / "epochal.db"
    with closing(open_database(Settings(database_url=f"sqlite:///{file}"), upgrade=True)):
        modes = {stat.S_IMODE(each.stat().st_mode) for each in (file, tmp_path / "epochal.db-wal")}
    assert modes == {0o600}
