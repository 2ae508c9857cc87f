"""Real services whose workers find an emulated GPU in place of CuPy."""

import os

import pytest

from tests.programs import eventually, find_program
from tests.service import ROOT, Deployment, line_job, warning_codes

pytestmark = pytest.mark.cuda


@pytest.fixture
def emulate(tmp_path, monkeypatch):
    """Gives each process that starts from now on an EmulatedCupy, made and changed as told."""
    find_program("g++")
    site = tmp_path / "site"
    site.mkdir()
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [site, ROOT])))
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # where the GPUs' locks are

    def install(arguments="", change=""):
        lines = [
            "from tests.gpu_engine.backends.cuda.shim.emulator import EmulatedCupy",
            f"cupy = EmulatedCupy({arguments})",
            "cupy.install()",
            change,
        ]
        (site / "sitecustomize.py").write_text("\n".join(lines))

    return install


@pytest.fixture
def alone(tmp_path):
    with Deployment(tmp_path) as deployment:
        yield deployment


def test_each_gpu_gets_one_worker_and_jobs_say_where_they_ran(emulate, alone):
    emulate("gpus=2, memory=2**20")
    api = alone.serve(workers=3)
    eventually(lambda: len(api.items("/workers")) == 3)
    too_large = line_job(device="cuda")
    too_large["network"]["layers"][:0] = [{"type": "dense", "units": 600}] * 2

    failed = api.finish(api.submit(too_large), "failed")
    on_gpu, small = api.train(line_job(device="cuda")), api.train(line_job())

    assert sorted(worker["device"] for worker in api.items("/workers")) == ["cpu", "cuda", "cuda"]
    assert failed["error"]["code"] == "out_of_memory"
    assert "GPU" in failed["error"]["detail"]
    assert (on_gpu["device"], small["device"]) == ("cuda", "cpu")
    assert "gpu_fallback" not in warning_codes(on_gpu)
    assert api.predict(on_gpu["model_id"], [{"x": 1}])["predictions"] == [
        pytest.approx(2, abs=0.01)
    ]
    assert "has a worker already" in alone.refusal("worker", "--device", "cuda")


def test_a_job_whose_kernels_fail_their_check_is_right_and_carries_a_warning(emulate, alone):
    emulate("edit=lambda source: source.replace('(float)rows', '-1.0f')")
    api = alone.serve()

    job = api.train(line_job(device="cuda"))

    assert job["device"] == "cuda"
    assert warning_codes(job).count("gpu_fallback") == 1
    assert api.predict(job["model_id"], [{"x": 1}])["predictions"] == [pytest.approx(2, abs=0.01)]


def test_after_a_lasting_error_the_worker_is_replaced_and_the_job_goes_on(emulate, deployment):
    deployment.settings["lease_seconds"] = 3600  # so the job must be handed back, not time out
    emulate(change="cupy.has_failed = lambda: cupy.replays > 20")
    api = deployment.serve()
    [faulty] = eventually(lambda: api.items("/workers"))
    emulate()

    job = api.train(line_job(device="cuda"))

    [worker] = api.items("/workers")
    assert (job["attempt"], job["device"], worker["device"]) == (2, "cuda", "cuda")
    assert worker["pid"] != faulty["pid"]


def test_a_job_that_breaks_the_gpu_each_time_fails_and_names_the_error(emulate, alone):
    emulate(change="cupy.has_failed = lambda: cupy.replays > 0")
    api = alone.serve()

    job = api.finish(api.submit(line_job(device="cuda")), "failed")

    assert (job["attempt"], job["error"]["code"]) == (3, "gpu_failed")
    assert "IllegalAddress" in job["error"]["detail"]
