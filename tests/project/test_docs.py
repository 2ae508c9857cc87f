"""The manual covers every setting, route and code."""

import ast
import re

from epochal.app.api import create_app
from epochal.app.background import StopFlag
from epochal.app.database.connection import Database
from epochal.app.memory.budget import ApiBudget
from epochal.app.settings import Settings
from tests.service import ROOT

_CARRY_CODES = ("Problem", "Notice", "TooLarge", "ServiceUnavailable")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MANUAL = "".join(page.read_text() for page in PAGES)


def codes_in_source():
    """The code of every `Problem(...)` and `Notice(...)`."""
    for path in (
        path for top in ("app", "epochal", "workers") for path in (ROOT / top).rglob("*.py")
    ):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and ast.unparse(node.func) in _CARRY_CODES:
                named = [keyword.value for keyword in node.keywords if keyword.arg == "code"]
                for code in [*named, *node.args][:1]:
                    if isinstance(code, ast.Constant):
                        yield code.value


def test_the_documented_settings_are_the_real_ones():
    page = (ROOT / "docs" / "settings.md").read_text()

    documented = set(re.findall(r"^\| `EPOCHAL_(\w+)`", page, re.MULTILINE))

    assert documented == {name.upper() for name in Settings.model_fields}


def test_every_error_and_warning_code_is_documented():
    codes = set(codes_in_source())

    assert {"diverged", "no_worker"} <= codes
    assert {code for code in codes if f"`{code}`" not in MANUAL} == set()


def test_every_route_is_documented():
    settings = Settings()
    paths = create_app(
        settings, Database(settings.database), None, StopFlag(), ApiBudget(settings, 0)
    ).openapi()["paths"]

    documented = set(re.findall(r"`((?:GET|POST|PUT|DELETE) /[^`?]*)", MANUAL))

    assert documented == {f"{method.upper()} {path}" for path in paths for method in paths[path]}


def test_links_between_pages_lead_somewhere():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    ]

    assert links
    assert [link for link in links if not link.exists()] == []
