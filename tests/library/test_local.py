"""`epochal.fit` and `epochal.load`, beside the service that they must agree with."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

import epochal
from epochal import progress
from tests.service import A_PENGUIN, PENGUINS, on_sqlite
from tests.tabular import dense, pets, refused

pytestmark = pytest.mark.filterwarnings("ignore::epochal.EpochalWarning")

QUICK = {"network": dense(4), "training": {"epochs": 3}}
XOR = [{"input": [a, b], "output": [a ^ b]} for a in (0, 1) for b in (0, 1)]
SALES = [{"t": at, "sales": at % 4 + at / 10} for at in range(60)]
JOBS = {
    "default": (pd.read_csv(PENGUINS), {"target": "species"}),
    "file": (PENGUINS, {"target": "body_mass_g", "folds": 3, **QUICK}),
    "polars": (
        pl.DataFrame(pets()),
        {"target": "food", "columns": {"weight": "category"}, **QUICK},
    ),
    "brainjs": (XOR * 3, {"brainjs": {"iterations": 20}, "folds": 2}),
    "forecast": (SALES, {"target": "sales", "forecast": {"time": "t", "horizon": 3}}),
    "validation": (
        pets(),
        {"target": "kind", "training": {"epochs": 3, "validation": pets(30, 1)}},
    ),
}


def weights(model):
    return json.loads(model.export())["networks"]


@pytest.fixture
def client(api):
    with epochal.Client(str(api.base_url)) as client:
        yield client


@on_sqlite
@pytest.mark.parametrize("job", JOBS)
def test_the_service_trains_the_same_weights_and_gives_the_same_answers(client, job):
    data, fields = JOBS[job]

    here, there = epochal.fit(data, **fields), client.fit(data, **fields)

    assert weights(here) == weights(there)
    assert here.predict(data).equals(there.predict(data))
    assert here.warnings == there.warnings
    assert here.metrics.get("folds", {}).get("mean") == there.metrics.get("folds", {}).get("mean")
    assert here.evaluate(data).items() <= there.evaluate(data).items()


@on_sqlite
def test_a_local_model_goes_on_training_in_either_place(client, tmp_path):
    first = epochal.fit(pets(), target="food", **QUICK)
    first.save(tmp_path / "first.json")

    here = epochal.fit(pets(), from_model=tmp_path / "first.json")
    there = client.fit(pets(), from_model=first)

    assert weights(here) == weights(there) != weights(first)


def test_a_model_keeps_its_answers_metrics_and_warnings_in_a_file_and_a_pickle(tmp_path):
    with pytest.warns(epochal.EpochalWarning, match="target_leak") as caught:
        model = epochal.fit(pets(600), target="food", **QUICK)
    model.save(tmp_path / "model.json")

    assert caught[0].filename == __file__
    for copy in (epochal.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert copy.predict(pets()).equals(model.predict(pets()))
        assert (copy.metrics, copy.warnings) == (model.metrics, model.warnings)
        assert "target_leak" in [warning["code"] for warning in copy.warnings]


@on_sqlite
def test_a_prediction_warns_of_what_training_never_saw(client):
    model = epochal.fit(PENGUINS, target="species", **QUICK)

    for each in (model, client.import_model(model)):
        with pytest.warns(epochal.EpochalWarning, match="unseen_category.*Atlantis"):
            each.predict([A_PENGUIN | {"island": "Atlantis"}])


@on_sqlite
def test_mistakes_are_the_same_problems_in_both_places_and_leave_nothing_stored(client):
    before = client.datasets(limit=1)
    exploding = {"optimizer": {"type": "sgd", "learning_rate": 1e6}}

    for fit in (epochal.fit, client.fit):
        with refused("unknown_field", "'target'", field="traget"):
            fit(PENGUINS, traget="species")
        with refused("unknown_column", "'species'", column="specis"):
            fit(PENGUINS, target="specis", training={"validation": PENGUINS})
        with refused("invalid_request", "NaN", field="training.epochs"):
            fit(PENGUINS, target="species", training={"epochs": float("nan")})
    assert client.datasets(limit=1) == before
    for fit in (epochal.fit, client.fit):
        with refused("diverged"):
            fit(pets(), target="food", training=exploding)


@on_sqlite
def test_a_name_follows_its_serving_version(client):
    low, high = ([row | {"food": row["food"] + more} for row in pets()] for more in (0, 9000))
    client.fit(low, target="food", name="python-food", **QUICK)
    second, served = (
        client.fit(high, target="food", name="python-food", **QUICK),
        client.model("python-food"),
    )
    assert served.predict(low)["prediction"].max() < 5000

    client.promote("python-food", 2)

    assert served.id == second.id
    assert served.predict(low)["prediction"].min() > 5000
    assert second.evaluate()["metrics"]["rmse"] == pytest.approx(second.metrics["rmse"], rel=1e-4)


@on_sqlite
def test_a_sweep_is_waited_for_as_a_job_is(client):
    space = {"training.epochs": np.arange(1, 3)}

    sweep = client.wait(client.sweep(pets(), job={"target": "food", **QUICK}, space=space))

    assert (sweep["status"], len(sweep["trials"])) == ("succeeded", 2)


def test_long_work_shows_a_bar_only_where_it_is_wanted(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    job = {
        "target": "food",
        "network": dense(64, 64),
        "training": {"timeout_s": 0.4, "epochs": 10**6},
    }

    epochal.fit(pets(), **job)
    assert capsys.readouterr().err == ""
    epochal.fit(pets(), progress=True, **job)
    assert "/1,000,000  loss" in capsys.readouterr().err


def test_the_library_runs_without_the_services_packages_pandas_or_scikit_learn():
    script = f"""
import sys
absent = ["alembic", "fastapi", "pandas", "redis", "rq", "sklearn", "sqlalchemy", "starlette"]
sys.modules.update(dict.fromkeys(absent))
import epochal
model = epochal.fit({str(PENGUINS)!r}, target="species", training={{"epochs": 20}})
print(model.predict([{A_PENGUIN!r}])["prediction"][0])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "Gentoo\n"
