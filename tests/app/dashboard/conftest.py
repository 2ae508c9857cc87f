"""A browser, and one server with a key, for the dashboard's tests."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.app.dashboard.visitor import KEY, Visitor
from tests.programs import PATIENCE_SECONDS, find_program
from tests.service import Deployment


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dashboard")
    with Deployment(folder, api_key=KEY, predict_key=f"predict-{KEY}") as deployment:
        yield deployment.serve()


@pytest.fixture(scope="module")
def browser():
    """No longer-lived, since Playwright's event loop would be in the way of other tests' loops."""
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    program = find_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def stranger(browser, server):
    """A visitor who has not given the key. Whatever the test does, the page must behave."""
    with browser.new_context(base_url=str(server.base_url)) as context:
        context.set_default_timeout(PATIENCE_SECONDS * 1000)
        visitor = Visitor(context.new_page(), str(server.base_url))
        yield visitor
    for status in ("queued", "running"):
        for job in server.items("/jobs", status=status):
            server.cancel(job["id"])
    assert visitor.faults == []


@pytest.fixture
def visitor(stranger):
    stranger.page.add_init_script(f"sessionStorage.setItem('epochal-key', '{KEY}')")
    return stranger
