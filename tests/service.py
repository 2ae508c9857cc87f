"""A real Epochal for tests: processes of `epochal serve` and `epochal worker`, and a client.

with Deployment(tmp_path) as deployment:
    api = deployment.serve()
    job = api.train({"dataset": api.upload(PENGUINS), "target": "species"})
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from tests.programs import PATIENCE_SECONDS, eventually, free_port

ROOT = Path(__file__).parent.parent
PENGUINS = ROOT / "examples" / "penguins.csv"
EPOCHAL = Path(sys.executable).with_name("epochal")
LOG_NAME = "processes.log"

# For tests of `api` whose subject does not depend on the database.
on_sqlite = pytest.mark.parametrize("api", ["sqlite"], indirect=True)

A_PENGUIN = {
    "island": "Biscoe",
    "bill_length_mm": 49.0,
    "bill_depth_mm": 15.5,
    "flipper_length_mm": 222,
    "body_mass_g": 5500,
    "sex": "male",
    "year": 2008,
}


def line_job(*, slope=2, epochs=20, **fields):
    """A request for a quick job: fit y = slope * x."""
    return {
        "data": [{"x": x / 20, "y": slope * x / 20} for x in range(40)],
        "target": "y",
        "task": "regression",
        "features": ["x"],
        "network": {"layers": [{"type": "dense"}]},
        "training": {
            "optimizer": {"type": "sgd", "learning_rate": 0.1},
            "epochs": epochs,
            "batch_size": 8,
            "seed": 0,
        },
        **fields,
    }


def endless_job(**fields):
    """A request for a job that runs until something stops it."""
    request = line_job(epochs=1_000_000, **fields)
    request["network"]["layers"][:0] = [{"type": "dense", "units": 256, "activation": "tanh"}] * 2
    request["training"] |= {"batch_size": 1, "optimizer": {"type": "sgd", "learning_rate": 1e-4}}
    return request


def shared_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip("needs the data sets in ../shared/data")
    return path


def expect(response, status=200):
    assert response.status_code == status, response.text
    return response.json() if response.content else None


def expect_problem(response, status, code):
    problem = expect(response, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert (problem["code"], problem["status"]) == (code, status), problem
    return problem


def warning_codes(job):
    return [warning["code"] for warning in job["warnings"]]


class Api(httpx.Client):
    """An HTTP client with the usual steps. Each asserts that it worked."""

    def __init__(self, port, process, key=None):
        super().__init__(
            base_url=f"http://127.0.0.1:{port}",
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=2 * PATIENCE_SECONDS,
            trust_env=False,
        )
        self.process = process

    def wait_until_ready(self):
        def is_ready():
            assert self.process.poll() is None, "the server has exited"
            return self.get("/health/ready").is_success

        eventually(is_ready, ignoring=httpx.TransportError)

    def upload(self, path):
        response = self.post("/datasets", files={"file": (path.name, path.read_bytes())})
        return expect(response, 201)["id"]

    def submit(self, request):
        return expect(self.post("/jobs", json=request), 202)["id"]

    def job(self, job_id):
        return expect(self.get(f"/jobs/{job_id}"))

    def finish(self, job_id, status="succeeded"):
        job = expect(self.get(f"/jobs/{job_id}", params={"wait": PATIENCE_SECONDS}))
        assert job["status"] == status, job
        return job

    def train(self, request):
        return self.finish(self.submit(request))

    def cancel(self, job_id):
        return expect(self.post(f"/jobs/{job_id}/cancel"))

    def wait_for_training(self, job_id, attempt=1):
        """Return the job once that attempt has reported an epoch."""

        def training():
            job = self.job(job_id)
            assert job["status"] in ("queued", "running"), job
            is_that_attempt = (job["status"], job["attempt"]) == ("running", attempt)
            return is_that_attempt and self.curve(job_id, max_points=2) and self.job(job_id)

        return eventually(training)

    def curve(self, job_id, **parameters):
        return expect(self.get(f"/jobs/{job_id}/curve", params=parameters))["points"]

    def predict(self, model, inputs):
        return expect(self.post("/predict", json={"model": model, "inputs": inputs}))

    def evaluate(self, model, **source):
        return expect(self.post(f"/models/{model}/evaluate", json=source))

    def export(self, model, format="json"):
        return expect(self.get(f"/models/{model}/export", params={"format": format}))

    def result(self, job):
        """What must not depend on how a job's run was interrupted."""
        return self.export(job["model_id"])["networks"], self.curve(job["id"], max_points=1_000_000)

    def items(self, path, **parameters):
        return expect(self.get(path, params=parameters))["items"]


class Deployment:
    """Processes that run in `folder` and share settings. None outlives the `with` block.

    Keyword arguments are settings: `lease_seconds=2` sets EPOCHAL_LEASE_SECONDS.
    """

    def __init__(self, folder, program=EPOCHAL, **settings):
        self.folder = folder
        self.program = program
        self.settings = settings
        self.log = folder / LOG_NAME
        self._processes = []
        self._clients = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for client in self._clients:
            client.close()
        for process in self._processes:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if self._processes:
            print(self.log.read_text(), end="")  # pytest shows it if the test has failed

    def start(self, command, **variables):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("EPOCHAL_")}
        settings = {f"EPOCHAL_{name.upper()}": str(value) for name, value in self.settings.items()}
        with self.log.open("a") as log:
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=inherited | settings | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._processes.append(process)
        return process

    def connect(self, port, process, key=None):
        api = Api(port, process, key)
        self._clients.append(api)
        api.wait_until_ready()
        return api

    def serve(self, workers=1, port=None):
        port = port or free_port()
        command = [self.program, "serve", "--port", str(port), "--workers", str(workers)]
        return self.connect(port, self.start(command), self.settings.get("api_key"))

    def worker(self):
        return self.start([self.program, "worker", "--device", "cpu", "--threads", "1"])

    def refusal(self, *arguments):
        """What a command says as it exits with an error."""
        assert self.start([self.program, *arguments]).wait(PATIENCE_SECONDS) == 1
        output = self.log.read_text()
        assert "Traceback" not in output
        return output
