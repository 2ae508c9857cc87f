"""The manual's tutorials and examples, run as they are written against a real service."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.programs import PATIENCE_SECONDS, find_program
from tests.service import EPOCHAL, PENGUINS, ROOT, Deployment, expect, warning_codes

DOCS = ROOT / "docs"
CALLS_THE_SERVICE = re.compile(r"^curl .*127\.0\.0\.1:8000|epochal (train|predict|export) ", re.M)
SALES = [
    {"day": f"2024-{month:02}-{day:02}", "shop": "north", "sales": month + day % 7}
    for month in (7, 8)
    for day in range(1, 32)
]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def json_examples(page):
    return [json.loads(block) for block in blocks(page, "json")]


def service_calls(page):
    return [block for block in blocks(page, "sh") if CALLS_THE_SERVICE.search(block)]


def requests(page):
    """The page's whole jobs and sweeps."""
    return [each for each in json_examples(page) if "dataset" in each.get("job", each)]


def pages_with(examples, folder=DOCS):
    pages = list(filter(examples, sorted(folder.glob("*.md"))))
    assert pages
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def without_figures(output):
    """Figures differ a little between processors, and with them the widths of columns."""
    return re.sub(r"\s+", " ", re.sub(r"\d+(\.\d+(e-\d+)?)?", "0", output)).strip()


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """A service of the manual's own, since it uses plain names. It has the model `penguins`."""
    with Deployment(tmp_path_factory.mktemp("manual")) as deployment:
        api = deployment.serve()
        api.train({"name": "penguins", "dataset": api.upload(PENGUINS), "target": "species"})
        yield api


@pytest.fixture
def shell(service, tmp_path):
    """Runs a script in a stand-in for a clone, where a refused request is an error."""
    find_program("curl")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / ".curlrc").write_text("fail-with-body\n")
    (tmp_path / ".venv" / "bin").mkdir(parents=True)
    (tmp_path / ".venv" / "bin" / "activate").write_text('PATH="$PROGRAMS:$PATH"\n')
    url = str(service.base_url).rstrip("/")
    variables = {"PATH": os.environ["PATH"], "PROGRAMS": EPOCHAL.parent}

    def run(script):
        result = subprocess.run(
            ["sh", "-ec", script.replace("http://127.0.0.1:8000", url)],
            cwd=tmp_path,
            env=variables | {"EPOCHAL_URL": url, "CURL_HOME": tmp_path},
            capture_output=True,
            text=True,
            timeout=5 * PATIENCE_SECONDS,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    return run


@pages_with(service_calls, DOCS / "tutorials")
def test_a_tutorial_prints_what_it_shows_and_its_models_learn(service, shell, page):
    earlier = {job["id"] for job in service.items("/jobs")}

    result = shell("".join(blocks(page, "sh")))

    for shown in blocks(page, "text"):
        assert without_figures(shown) in without_figures(result.stdout)
    jobs = [job for job in service.items("/jobs") if job["id"] not in earlier]
    assert jobs
    for job in jobs:
        assert set(warning_codes(job)) <= {"not_serving"}
        assert job["metrics"].get("accuracy", 1) > 0.9


@pages_with(service_calls)
def test_a_pages_commands_succeed(shell, page):
    shell("".join([". .venv/bin/activate\n", *service_calls(page)]))


@pages_with(requests)
def test_a_pages_requests_are_accepted(service, page):
    for request in requests(page):
        job = request.get("job", request)
        table = json.dumps(SALES) if "forecast" in job else PENGUINS.read_bytes()
        job["dataset"] = expect(service.post("/datasets", content=table), 201)["id"]
        path = "/jobs" if job is request else "/sweeps"

        accepted = expect(service.post(path, json=request), 202)

        expect(service.post(f"{path}/{accepted['id']}/cancel"))


def test_the_example_with_tritons_client_predicts(service):
    [script] = blocks(DOCS / "serving.md", "python")
    script = script.replace("127.0.0.1:8000", service.base_url.netloc.decode())

    assert b"Gentoo" in subprocess.check_output([sys.executable, "-c", script])


def test_the_python_pages_examples_run(service, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    script = "".join(blocks(DOCS / "python.md", "python"))
    script = script.replace("127.0.0.1:8000", service.base_url.netloc.decode())

    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)

    assert float(printed.split()[0]) > 0.9
    assert {"Adelie", "succeeded", "unknown_field"} <= set(printed.split())


def test_the_error_shown_is_the_one_given(service):
    shown = json_examples(DOCS / "api.md")[0]

    assert service.post("/jobs", json={"traget": "species"}).json() == shown


def test_the_sample_with_a_target_for_each_step_trains(service):
    sample = json_examples(DOCS / "data.md")[0]
    shorter = {name: steps[:-1] for name, steps in sample.items()}

    job = service.train({"data": [sample, shorter] * 4})

    assert service.predict(job["model_id"], [sample["input"]])["predictions"] == [sample["output"]]
