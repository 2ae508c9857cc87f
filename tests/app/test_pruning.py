"""Old things go, but never what serves or is in use."""

import pytest
from sqlalchemy import insert, select

from epochal.app.database import schema
from epochal.app.ids import new_id
from epochal.app.pruning import prune
from tests.service import expect_problem, on_sqlite

LONG_AGO, DAY = 1e9, 86_400
RECENTLY = 1e10  # as good as now


@pytest.fixture
def add(database):
    """Inserts a row that was made long ago, and returns its id."""
    blanks = {
        "dataset": {"name": "", "summary": {}},
        "model": {"summary": {}},
        "sweep": {"status": "succeeded", "spec": {}, "warnings": [], "finished_at": LONG_AGO},
        "job": {"status": "succeeded", "spec": {}, "warnings": [], "finished_at": LONG_AGO}
        | {"column_uses": [], "progress": {"epochs": 1}, "requested_device": "cpu", "attempt": 1},
    }
    blanks["model"]["summary"] = {"task": "regression", "target": "y", "parameters": 1} | {
        "inputs": [],
        "layers": [],
        "metrics": {},
    }

    def add(kind, **columns):
        row = {"id": new_id(kind), "created_at": LONG_AGO} | blanks[kind] | columns
        with database.write() as connection:
            if kind in ("dataset", "model"):
                row["blob_id"] = new_id("blob")
                connection.execute(insert(schema.blobs).values(id=row["blob_id"], created_at=0))
            connection.execute(insert(getattr(schema, f"{kind}s")).values(row))
        return row["id"]

    return add


def stored(database):
    tables = schema.models, schema.sweeps, schema.jobs, schema.datasets
    with database.read() as connection:
        return {id for table in tables for id in connection.scalars(select(table.c.id))}


def test_only_what_is_old_and_unused_goes(database, add):
    serving, asked, base = add("model", name="m", version=2), add("model"), add("model")
    with database.write() as connection:
        names, use = insert(schema.model_names), insert(schema.model_use)
        connection.execute(names.values(name="m", last_version=2, serving_id=serving))
        connection.execute(use.values(model_id=asked, used_at=RECENTLY))
    first, second, gate, checked = (add("dataset") for _ in range(4))
    add("job", model_id=serving, spec={"dataset": [first, second], "metadata": "\0"})
    waiting = {"promote": {"dataset": gate}, "training": {"validation": checked}}
    add("job", status="queued", finished_at=None, base_model_id=base, spec=waiting)
    add("job", sweep_id=add("sweep"), model_id=asked)
    add("job", sweep_id=add("sweep", status="running", finished_at=None), model_id=add("model"))
    add("job", finished_at=RECENTLY, spec={"dataset": add("dataset")})
    add("model", created_at=RECENTLY), add("dataset", created_at=RECENTLY)
    kept = stored(database)
    model, dataset, sweep = add("model", name="m", version=1), add("dataset"), add("sweep")
    job = add("job", model_id=model, spec={"dataset": [first, dataset]})
    add("job", parent_id=job, fold=1), add("job", sweep_id=sweep)
    everything = stored(database)
    old = {"models": [model], "sweeps": [sweep], "jobs": [job], "datasets": [dataset]}

    assert prune(database, DAY, dry_run=True).model_dump() == old | {"dry_run": True}
    assert stored(database) == everything
    assert prune(database, DAY, dry_run=False).model_dump() == old | {"dry_run": False}
    assert stored(database) == kept


@on_sqlite
@pytest.mark.parametrize("age", [30, "30", "-1d", "1 month", None])
def test_an_age_needs_a_unit(api, age):
    response = api.post("/prune", json={"older_than": age, "dry_run": True})

    assert expect_problem(response, 422, "invalid_request")["field"] == "older_than"
