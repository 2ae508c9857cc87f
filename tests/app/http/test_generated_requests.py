"""Requests that Schemathesis makes up from the OpenAPI page get no 5xx."""

import subprocess
import sys

import pytest

from tests.service import PENGUINS, Deployment, line_job


@pytest.mark.parametrize("deployment", ["postgres"], indirect=True)  # the stricter database
def test_no_request_is_a_server_error(deployment: Deployment):
    api = deployment.serve()
    dataset, job = api.upload(PENGUINS), api.train(line_job(name="line"))
    (deployment.folder / "schemathesis.toml").write_text(
        f"""
        [[operations]]
        include-path-regex = "^/(v2/)?models/"
        exclude-method = "DELETE"
        parameters = {{ "path.ref" = "line", "path.name" = "line", "path.version" = "1" }}
        [[operations]]
        include-path-regex = "^/jobs/"
        exclude-method = "DELETE"
        parameters = {{ "path.id" = "{job["id"]}" }}
        [[operations]]
        include-path-regex = "^/(jobs|models/.*/evaluate)$"
        parameters = {{ "body.dataset" = "{dataset}" }}
        """
    )
    options = ["--checks=not_a_server_error", "--phases=examples,fuzzing", "--max-examples=15"]
    options += ["--seed=0", "--suppress-health-check=all", "--generation-database=none"]
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{api.base_url}/openapi.json"]

    run = subprocess.run(
        [*command, *options], cwd=deployment.folder, capture_output=True, text=True
    )

    assert run.returncode == 0, run.stdout + run.stderr
