"""Fixtures for the service. Most run twice: on SQLite alone, and on Postgres with Redis and RQ."""

from contextlib import ExitStack, contextmanager

import pytest

pytest.register_assert_rewrite(
    "tests.library.formats.runtimes", "tests.programs", "tests.service", "tests.workers.faults"
)
# ruff: noqa: E402

from epochal.app.database.startup import open_database
from epochal.app.settings import Settings
from tests.programs import (
    RedisServer,
    running,
    running_postgres,
)
from tests.service import (
    PENGUINS,
    Deployment,
)

MODES = ["sqlite", "postgres"]


def pytest_collection_modifyitems(items):
    """The workers' tests mostly wait. Left to the end, they would wait with the cores idle."""
    items.sort(key=lambda item: not item.nodeid.startswith("tests/workers/"))


@pytest.fixture(autouse=True)
def no_remembered_schedules(tmp_path_factory, monkeypatch, request):
    if request.node.get_closest_marker("cuda"):
        monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture
def redis_server(tmp_path):
    with running(RedisServer(tmp_path)) as server:
        yield server


@pytest.fixture(params=MODES)
def settings(request, tmp_path):
    """Settings that point at a new, empty database."""
    return Settings(database_url=_new_database(request, tmp_path), redis_url=None)


@pytest.fixture
def database(settings):
    database = open_database(settings, upgrade=True)
    yield database
    database.close()


@pytest.fixture(params=MODES)
def deployment(request, tmp_path):
    """A test's own deployment, with nothing started yet, for tests that stop or kill things."""
    with _new_deployment(request, tmp_path) as deployment:
        yield deployment


@pytest.fixture(scope="session")
def shared_apis():
    """Servers by mode. Held here because pytest restarts a fixture when its parameter changes."""
    with ExitStack() as stack:
        yield stack, {}


@pytest.fixture(params=MODES)
def api(request, shared_apis, tmp_path_factory):
    """A client of a server with one worker. Tests share it, so each uses its own model names."""
    stack, apis = shared_apis
    if request.param not in apis:
        folder = tmp_path_factory.mktemp(request.param)
        apis[request.param] = stack.enter_context(_new_deployment(request, folder)).serve()
    api = apis[request.param]
    yield api
    for status in ("queued", "running"):
        for job in api.items("/jobs", status=status):
            api.cancel(job["id"])


@pytest.fixture
def penguins(api):
    """The id of a new dataset."""
    return api.upload(PENGUINS)


def _new_database(request, folder):
    if request.param == "postgres":
        return request.getfixturevalue("postgres").create_database()
    return f"sqlite:///{folder / 'epochal.db'}"


@contextmanager
def _new_deployment(request, folder):
    with ExitStack() as stack:
        settings = {"database_url": _new_database(request, folder)}
        if request.param == "postgres":
            settings["redis_url"] = stack.enter_context(running(RedisServer(folder))).url
        yield stack.enter_context(Deployment(folder, **settings))
