"""What earlier releases stored still opens, and gives the answers that it gave then."""

import json
import shutil
from pathlib import Path

import pytest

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


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_datasets_jobs_and_models_open_whole(release, tmp_path):
    (tmp_path / "epochal-data").mkdir()
    shutil.copy(release / "epochal.db", tmp_path / "epochal-data")
    with Deployment(tmp_path) as deployment:
        api = deployment.serve()
        for name, kept in json.loads((release / "expected.json").read_text()).items():
            file = (release / f"{name}.model.json").read_bytes()
            imported = expect(api.post("/models", content=file), 201)["id"]
            for model in (name, imported):
                answer = api.predict(model, kept["inputs"])
                for part in ("predictions", "probabilities"):
                    assert answer.get(part) == roughly(kept["answer"].get(part)), name

            assert api.curve(kept["job"]) == kept["curve"]
            again = api.train(api.job(kept["job"])["spec"])
            assert len(api.curve(again["id"])) == len(kept["curve"])
