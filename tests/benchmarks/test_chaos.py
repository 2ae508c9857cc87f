from benchmarks.chaos import Tally, tally


def job(name, status="succeeded", attempt=1, code=None, **fields):
    error = code and {"code": code}
    own = {"id": name, "model_id": f"{name}'s", "spec": {"name": name}}
    return own | {"status": status, "attempt": attempt, "error": error} | fields


def model(job_id):
    return {"id": f"{job_id}'s", "job_id": job_id}


def test_each_way_to_go_wrong_is_counted():
    finished = [job("whole"), job("altered"), job("unlucky", "failed", 3, "worker_lost")]
    lost = [job("stuck", "running"), job("broken", "failed", 1, "internal_error"), job("no model")]
    accepted = [*(each["id"] for each in finished + lost), "vanished"]
    repeated = job("whole", "queued", id="again")
    models = [model("whole"), model("altered"), model("unlucky")]

    result = tally(
        accepted, [*finished, *lost, repeated], models, lambda job: job["id"] != "altered"
    )

    assert result == Tally(accepted=7, finished=3, lost=4, duplicated=2, altered=1)
