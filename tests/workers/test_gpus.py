"""Real services whose workers find an emulated GPU in place of CuPy."""

import os
import signal

import pytest
from sqlalchemy import select, update

from epochal.app.database.schema import jobs, workers
from tests.programs import eventually, find_program
from tests.service import ROOT, Deployment, expect, line_job, warning_codes
from tests.workers.faults import wait_for_log, writing_to

pytestmark = pytest.mark.cuda

OLD_CARD = {"name": b"Tesla P100", "major": 6, "minor": 0}
LOGGING_POOL = """
import threading, types
def free_all_blocks():
    if threading.current_thread() is threading.main_thread():
        used = cupy.memory - cupy.cuda.runtime.memGetInfo()[0]
        print(f"the main thread emptied the pool, with {used} bytes in use", flush=True)
cupy.get_default_memory_pool = lambda: types.SimpleNamespace(free_all_blocks=free_all_blocks)
"""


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
    emulate("edit=lambda source: source.replace('(float)batch_rows', '-1.0f')")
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


def test_a_worker_without_a_gpu_says_why(emulate, alone):
    emulate(change="cupy.cuda.runtime.getDeviceProperties = lambda number: " + repr(OLD_CARD))

    assert "compute capability 6.0" in alone.refusal("worker", "--device", "cuda")
    alone.log.write_text("")
    api = alone.serve()

    assert api.train(line_job())["device"] == "cpu"
    assert "compute capability 6.0" in alone.log.read_text()


def test_an_idle_worker_frees_the_memory_of_its_last_job_even_a_failed_one(emulate, deployment):
    emulate(change=LOGGING_POOL)
    api = deployment.serve()
    diverging = line_job(device="cuda")
    diverging["training"]["optimizer"]["learning_rate"] = 1e6

    api.finish(api.submit(diverging), "failed")
    deployment.log.write_text("")

    wait_for_log(deployment, "the main thread emptied the pool, with 0 bytes in use")


def large_job(epochs=50_000):
    """Large by its most epochs, though it stops after the first."""
    request = line_job(epochs=epochs)
    request["training"]["error_threshold"] = 1e9
    request["network"]["layers"][:0] = [{"type": "dense", "units": 400}] * 2
    request["training"] |= {"batch_size": 40, "optimizer": {"type": "sgd", "learning_rate": 1e-3}}
    return request


def frozen_gpu_worker_beside_a_cpu_worker(deployment):
    api = deployment.serve(workers=0)
    gpu_worker = deployment.start([deployment.program, "worker", "--device", "cuda"])
    deployment.worker()
    eventually(lambda: len(api.items("/workers")) == 2)
    with writing_to(deployment):  # so that it is not frozen with SQLite's lock
        gpu_worker.send_signal(signal.SIGSTOP)
    return api, gpu_worker


def test_large_jobs_and_trials_wait_for_the_gpu_worker_and_small_ones_pass(emulate, deployment):
    deployment.settings["lease_seconds"] = 3600
    emulate()
    api, gpu_worker = frozen_gpu_worker_beside_a_cpu_worker(deployment)
    large = api.submit(large_job())
    sweep = {"job": large_job(), "space": {"training.seed": [1]}, "trials": 1}
    sweep_id = expect(api.post("/sweeps", json=sweep), 202)["id"]

    wait_for_log(deployment, "left to a worker with a GPU")
    assert api.train(large_job(epochs=1))["device"] == "cpu"
    assert api.job(large)["status"] == "queued"
    gpu_worker.send_signal(signal.SIGCONT)

    [trial] = expect(api.get(f"/sweeps/{sweep_id}"))["trials"]
    assert [api.finish(job_id)["attempt"] for job_id in (large, trial["job_id"])] == [1, 1]
    with writing_to(deployment) as connection:
        taken = select(jobs.c.id).where(
            jobs.c.worker_id == workers.c.id, workers.c.device == "cuda"
        )
        assert set(connection.scalars(taken)) == {large, trial["job_id"]}


def test_a_large_job_runs_on_the_cpu_once_the_gpu_worker_is_gone(emulate, deployment):
    deployment.settings["lease_seconds"] = 3600
    emulate()
    api, gpu_worker = frozen_gpu_worker_beside_a_cpu_worker(deployment)
    large = api.submit(large_job())

    gpu_worker.kill()
    with writing_to(deployment) as connection:
        connection.execute(update(workers).where(workers.c.device == "cuda").values(expires_at=0))

    assert api.finish(large)["device"] == "cpu"
