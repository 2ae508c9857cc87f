"""What earlier releases stored still opens, and gives the answers that it gave then."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import update

from epochal.app.database.schema import model_names
from epochal.app.database.startup import open_database
from epochal.app.pruning import prune
from epochal.app.settings import Settings
from tests.service import Deployment, expect

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))


def roughly(value):
    """Another processor may round differently."""
    if isinstance(value, dict):
        return {key: roughly(item) for key, item in value.items()}
    if isinstance(value, list):
        return [roughly(item) for item in value]
    return pytest.approx(value, rel=1e-4, abs=1e-5) if isinstance(value, float) else value


def test_a_release_is_kept():
    assert RELEASES


@pytest.fixture(scope="module", params=RELEASES, ids=lambda folder: folder.name)
def upgraded(request, tmp_path_factory):
    """A service on the release's database, the release's folder, and what it had stored."""
    release, folder = request.param, tmp_path_factory.mktemp("upgraded")
    (folder / "epochal-data").mkdir()
    shutil.copy(release / "epochal.db", folder / "epochal-data")
    with Deployment(folder) as deployment:
        yield deployment.serve(), release, json.loads((release / "expected.json").read_text())


def test_models_answer_as_they_did(upgraded):
    api, release, stored = upgraded
    for name, kept in stored.items():
        file = (release / f"{name}.model.json").read_bytes()
        imported = expect(api.post("/models", content=file), 201)["id"]
        for model in (name, imported):
            answer = api.predict(model, kept["inputs"])
            for part in ("predictions", "probabilities"):
                assert answer.get(part) == roughly(kept["answer"].get(part)), name


def test_jobs_keep_their_curves_and_can_be_repeated(upgraded):
    api, _, stored = upgraded
    for kept in stored.values():
        assert api.curve(kept["job"]) == kept["curve"]
        again = api.train(api.job(kept["job"])["spec"])
        assert len(api.curve(again["id"])) == len(kept["curve"])


def test_jobs_keep_the_rows_that_they_held_out(upgraded):
    api, _, stored = upgraded
    reported = api.job(stored["table"]["job"])["metrics"]
    assert api.evaluate("table", held_out=True)["rows"] == reported["validation_rows"]
    for name, kept in stored.items():
        if before := kept.get("held_out"):
            now = api.evaluate(name, held_out=True)
            for part in ("rows", "sample", "worst_rows", "confusion_matrix"):
                assert now[part] == roughly(before[part]), name


def test_jobs_that_were_queued_run_to_the_same_result(upgraded):
    api, _, stored = upgraded
    for name, kept in stored.items():
        job = api.finish(kept.get("queued_job", kept["job"]))
        if "queued_job" in kept and job["spec"].get("forecast"):  # it trains by today's method
            answer = api.predict(job["model_id"], kept["inputs"])["predictions"]
            assert len(answer) == len(kept["answer"]["predictions"])
            assert job["metrics"]["mase"] > 0
            continue
        assert api.curve(job["id"]) == roughly(kept["curve"]), name
        if folds := kept.get("metrics", {}).get("folds"):
            assert job["metrics"]["folds"]["mean"] == roughly(folds["mean"])


def test_models_count_as_in_use_from_the_upgrade_on(tmp_path):
    shutil.copy(RELEASES[0] / "epochal.db", tmp_path)
    with closing(open_database(Settings(data_dir=tmp_path), upgrade=True)) as database:
        with database.write() as connection:
            connection.execute(update(model_names).values(serving_id=None))

        assert prune(database, 60, dry_run=True).models == []
        assert prune(database, -1, dry_run=True).models
