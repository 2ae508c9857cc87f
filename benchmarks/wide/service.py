"""Starting the service, and reading long lists and curves from it."""

import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.wide.case import Bench, Case, Contest
from epochal.app.ids import new_id
from tests.service import Deployment, expect, line_job

_DATABASE = Path("epochal-data", "epochal.db")
_LIBRARIES = "import alembic.command, fastapi, numpy, polars, pydantic_settings, typer, uvicorn"
_PAGE = 1_000


def _query(database: Path, query: str) -> pd.DataFrame:
    with closing(sqlite3.connect(database)) as connection:
        return pd.read_sql(query, connection)


def _add_jobs(bench: Bench, count: int) -> None:
    """Copy one finished job: training so many would take minutes."""
    job_id = bench.api.train(line_job(epochs=1))["id"]
    job = _query(bench.folder / _DATABASE, f"SELECT * FROM jobs WHERE id = '{job_id}'")
    lacking = max(0, count - len(_query(bench.folder / _DATABASE, "SELECT id FROM jobs")))
    copies = job.loc[[0] * lacking].assign(id=[new_id("job") for _ in range(lacking)])
    with closing(sqlite3.connect(bench.folder / _DATABASE)) as connection:
        copies.to_sql("jobs", connection, if_exists="append", index=False)


def _job_list(bench: Bench, count: int) -> Contest:
    _add_jobs(bench, count)

    def ours() -> None:
        cursor: dict[str, str] = {}
        for start in range(0, count, _PAGE):
            limit = min(_PAGE, count - start)
            page = bench.api.get("/jobs", params={"limit": limit, **cursor}).raise_for_status()
            cursor = {"after": page.json()["next"]}

    query = f"SELECT * FROM jobs ORDER BY id DESC LIMIT {count}"
    return Contest(ours, partial(_through_pandas, bench, bench.folder / _DATABASE, query))


def _through_pandas(bench: Bench, database: Path, query: str) -> None:
    bench.moving(_query(database, query).to_json(orient="records").encode())
    bench.files.get("/moved").json()


def _jobs_command(bench: Bench, count: int) -> Contest:
    _add_jobs(bench, count)
    script = f"import httpx; httpx.get('{bench.api.base_url}/jobs?limit=20', trust_env=False)"
    baseline = partial(subprocess.run, [sys.executable, "-c", script], check=True)
    return Contest(partial(bench.command, "jobs"), baseline)


def _curve(bench: Bench, points: int) -> Contest:
    job_id = bench.api.train(line_job(epochs=points))["id"]
    read = partial(bench.api.get, f"/jobs/{job_id}/curve", params={"max_points": points})
    database = bench.folder / "points.db"
    with closing(sqlite3.connect(database)) as connection:
        frame = pd.DataFrame(expect(read())["points"])
        frame.to_sql("points", connection, if_exists="replace", index=False)
    baseline = partial(_through_pandas, bench, database, "SELECT * FROM points")
    return Contest(lambda: expect(read()), baseline)


def _start(bench: Bench, count: int) -> Contest:
    folder = Path(tempfile.mkdtemp(dir=bench.folder))
    (folder / _DATABASE).parent.mkdir()
    _add_jobs(bench, count)
    with closing(sqlite3.connect(bench.folder / _DATABASE)) as connection:
        connection.execute("VACUUM INTO ?", [str(folder / _DATABASE)])

    def ours() -> None:
        with Deployment(folder) as deployment:
            deployment.serve(workers=0)
            deployment.log.write_text("")

    return Contest(ours, partial(subprocess.run, [sys.executable, "-c", _LIBRARIES], check=True))


_SQL = "pandas.read_sql, to_json, bytes moved, parsed"
CASES = [
    Case("list jobs", 1_000, "jobs", _SQL, _job_list),
    Case("command jobs", 1_000, "jobs", "a script: httpx.get", _jobs_command),
    Case("curve", 10_000, "points", _SQL, _curve),
    Case("start serve", 1_000, "jobs", "importing its libraries", _start),
]
