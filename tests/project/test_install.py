"""The three ways to get Epochal, each from nothing."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from tests.programs import eventually, find_program, free_port
from tests.service import A_PENGUIN, PENGUINS, ROOT, Deployment

pytestmark = pytest.mark.install

INSTALL_SECONDS = 600


def run(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture
def clone(tmp_path):
    """A new repository with the files of the working tree, committed or not."""
    git, folder = find_program("git"), tmp_path / "a fresh clone"
    listing = run(git, "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).is_file(), listing.splitlines()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Test"]):
        run(git, *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """The `bin` folder of a virtual environment without the development tools."""
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder)
    return folder / "bin"


def assert_the_readmes_python_works(python, folder):
    script, *_ = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    printed = run(python, "-c", script, cwd=folder)
    assert float(printed.split()[0]) > 0.95
    assert "Gentoo" in printed


def test_the_readmes_first_screen_trains_and_predicts(clone):
    find_program("curl")
    readme = (clone / "README.md").read_text()
    start, commands, request, *_ = re.findall(r"```sh\n(.*?)```", readme, re.DOTALL)
    port = free_port()  # the one departure from the text: 8000 may be taken

    with Deployment(clone) as deployment:
        server = deployment.start(["sh", "-ec", start], ARGS=f"--port {port}", MAKEFLAGS="")
        eventually(
            lambda: server.poll() is not None or f":{port}" in deployment.log.read_text(),
            seconds=INSTALL_SECONDS,
        )
        deployment.connect(port, server)
        url = f"http://127.0.0.1:{port}"
        report = run("env", f"EPOCHAL_URL={url}", "sh", "-ec", commands, cwd=clone)
        answer = run("sh", "-ec", request.replace("http://127.0.0.1:8000", url))

    assert float(re.search(r"^accuracy +(\S+)", report, re.MULTILINE)[1]) > 0.95
    assert len((clone / "answers.csv").read_text().splitlines()) == 1 + 344
    assert json.loads(answer)["predictions"] == ["Gentoo"]
    assert_the_readmes_python_works(clone / ".venv" / "bin" / "python", clone)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_beside_the_users_own_app(
    clone, environment, tmp_path, source, monkeypatch
):
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, clone)  # by way of the sdist
        [package] = tmp_path.glob("*.whl")
    else:
        package = f"git+{clone.as_uri()}"
    run(environment / "pip", "uninstall", "--quiet", "--yes", "epochal")
    run(environment / "pip", "install", "--quiet", package)
    listing = "from importlib.metadata import files; print(*files('epochal'), sep='\\n')"
    installed = run(environment / "python", "-c", listing, cwd=tmp_path).splitlines()
    shutil.copytree(clone / "examples", tmp_path / "examples")
    shutil.rmtree(clone)
    for name in ("app/__init__.py", "migrations/__init__.py", "migrations/env.py", "workers.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("raise SystemExit('This belongs to the user.')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    folders = {
        path.split("/")[0] for path in installed if not re.match(r"\.\./|.*dist-info/", path)
    }
    assert folders == {"epochal", "gpu_engine"}
    assert "epochal/py.typed" in installed
    assert_the_readmes_python_works(environment / "python", tmp_path)
    with Deployment(tmp_path, program=environment / "epochal") as deployment:
        api = deployment.serve()
        job = api.train({"dataset": api.upload(PENGUINS), "target": "species"})

        assert api.predict(job["model_id"], [A_PENGUIN])["predictions"] == ["Gentoo"]
