import pytest

from tests.programs import PATIENCE_SECONDS, eventually
from tests.service import endless_job, expect, expect_problem, line_job, on_sqlite, warning_codes

RATE = "training.optimizer.learning_rate"


def start(api, job, space, **fields):
    return expect(api.post("/sweeps", json={"job": job, "space": space, **fields}), 202)["id"]


def finish(api, sweep_id, status="succeeded"):
    sweep = expect(api.get(f"/sweeps/{sweep_id}", params={"wait": PATIENCE_SECONDS}))
    assert sweep["status"] == status, sweep
    return sweep


def test_the_best_trial_gets_the_name_and_a_bad_one_fails_alone(api):
    serving = api.train(line_job(name="swept"))["model_id"]

    space = {RATE: [1e-4, 0.1, 1e6, 0.1]}
    sweep = finish(api, start(api, line_job(name="swept"), space, trials=50))

    trials = {trial["params"][RATE]: trial for trial in sweep["trials"]}
    assert sweep["progress"] == {"trials": 3, "ended": 3}
    assert (trials[1e6]["status"], trials[1e6]["error"]["code"]) == ("failed", "diverged")
    assert sweep["best_model_id"] == trials[0.1]["model_id"]
    job = api.job(trials[0.1]["job_id"])
    assert (sweep["metric"], sweep["best_score"]) == ("rmse", job["metrics"]["rmse"])
    assert (job["sweep_id"], job["spec"]["training"]["optimizer"]["learning_rate"]) == (
        sweep["id"],
        0.1,
    )
    versions = [(model["id"], model["serving"]) for model in api.items("/models", name="swept")]
    assert versions == [(sweep["best_model_id"], False), (serving, True)]
    assert "not_serving" in warning_codes(sweep)

    assert api.items("/sweeps", limit=1) == [{k: v for k, v in sweep.items() if k != "trials"}]
    assert len(api.items("/jobs", sweep=sweep["id"])) == 3
    expect(api.delete(f"/sweeps/{sweep['id']}"), 204)
    expect_problem(api.get(f"/sweeps/{sweep['id']}"), 404, "sweep_not_found")
    assert api.items("/jobs", sweep=sweep["id"]) == []
    assert api.predict("swept:2", [{"x": 1}])["predictions"] == [pytest.approx(2, abs=0.01)]


@on_sqlite
def test_trials_are_measured_on_the_same_rows_whatever_their_loss_seed_and_members(api):
    space = {"training.loss": ["mse", "mae"], "training.seed": [1, 2], "training.members": [1, 2]}

    sweep = finish(api, start(api, line_job(epochs=2), space, trials=5, prune=False))

    jobs = [api.job(trial["job_id"]) for trial in sweep["trials"]]
    assert len({str(trial["params"]) for trial in sweep["trials"]}) == 5
    assert len({str(job["metrics"]["baseline"]) for job in jobs}) == 1
    assert api.train(jobs[0]["spec"])["metrics"] == jobs[0]["metrics"]


@on_sqlite
def test_trials_with_folds_are_ranked_by_their_mean_and_the_best_can_win_the_name(api):
    api.train(line_job(name="contested", epochs=1))
    rows = [{"x": x / 7 + 0.01, "y": 2 * (x / 7 + 0.01)} for x in range(14)]
    promote = {"dataset": expect(api.post("/datasets", json=rows), 201)["id"]}
    job = line_job(folds=2, name="contested", promote=promote)

    sweep = finish(api, start(api, job, {"training.epochs": [1, 20]}, metric="r2"))

    best = expect(api.get("/models/contested"))
    assert best["id"] == sweep["best_model_id"]
    assert (best["metrics"]["epochs"], sweep["direction"]) == (20, "maximize")
    assert sweep["best_score"] == best["metrics"]["folds"]["mean"]["r2"]


@on_sqlite
def test_a_hopeless_trial_is_pruned_once_four_have_finished(api):
    job = line_job(epochs=100_000)
    job["training"]["error_threshold"] = 1e-4  # which all but the slowest rate reach at once

    sweep = finish(api, start(api, job, {RATE: [0.1, 0.09, 0.08, 0.07, 1e-9]}, seed=4))

    assert [trial["status"] for trial in sweep["trials"]] == [*["succeeded"] * 4, "pruned"]
    last = sweep["trials"][-1]
    assert (last["params"], last["model_id"]) == ({RATE: 1e-9}, None)
    assert 30_000 <= api.job(last["job_id"])["progress"]["epoch"] < 100_000


@on_sqlite
def test_a_sweep_fails_if_no_combination_is_valid(api):
    space = {"preprocess": ["none"], "bins": [4], "network.layers.0.units": [1]}
    sweep = finish(api, start(api, line_job(), space), "failed")

    assert [(t["status"], t["job_id"]) for t in sweep["trials"]] == [("failed", None)]
    assert sweep["error"]["code"] == "no_trial_succeeded"
    assert "`bins`" in sweep["error"]["detail"]


def test_cancelling_stops_the_trials_and_frees_the_dataset(api):
    request = {"job": endless_job(), "space": {"training.seed": {"low": 0, "high": 99}}}
    posts = [api.post("/sweeps", json=request, headers={"Idempotency-Key": "k"}) for _ in range(2)]
    sweep, repeat = (expect(response, 202) for response in posts)
    path, dataset = f"/sweeps/{sweep['id']}", f"/datasets/{sweep['spec']['job']['dataset']}"
    assert repeat["id"] == sweep["id"]
    expect_problem(api.delete(dataset), 409, "in_use")
    expect_problem(api.delete(path), 409, "sweep_unfinished")
    [trial] = eventually(lambda: expect(api.get(path))["trials"])

    for _ in range(2):
        sweep = expect(api.post(f"{path}/cancel"))

    assert [sweep["status"], *(each["status"] for each in sweep["trials"])] == ["cancelled"] * 2
    assert api.job(trial["job_id"])["status"] == "cancelled"
    expect(api.delete(dataset), 204)


@on_sqlite
@pytest.mark.parametrize(
    ("space", "code", "cause"),
    [
        ({"training.batchsize": [8]}, "unknown_field", "Did you mean 'batch_size'?"),
        ({"epochs": [8]}, "unknown_field", "Did you mean 'training.epochs'?"),
        ({"network.layers.0.unit": [8]}, "unknown_field", "Did you mean 'units'?"),
        ({"network.layers.3.units": [8]}, "unknown_field", "a list of 1"),
        ({"training.epochs.x": [8]}, "unknown_field", "has no fields"),
        ({"training.batch_size": [8, 0]}, "invalid_request", "With 0"),
        ({"training.batch_size": []}, "invalid_request", "at least 1"),
        ({"training.epochs": {"low": 1, "high": 9, "step": 0.5}}, "invalid_request", "whole"),
        ({RATE: {"low": 0, "high": 1, "log": True}}, "invalid_request", "above 0"),
        ({RATE: {"low": 2, "high": 1}}, "invalid_request", "above `high`"),
        ({RATE: {"low": 1, "hihg": 2}}, "unknown_field", "Did you mean 'high'?"),
        ({"training.validation": [0.1, 0.2]}, "conflicting_fields", "All trials share"),
        ({"training": [{"validation": 0.5}]}, "conflicting_fields", "All trials share"),
        ({"training.optimizer": ["sgd"], RATE: [1]}, "conflicting_fields", "lies within"),
        ({"brainjs.momentum": [0.5]}, "conflicting_fields", "no `brainjs` job"),
    ],
)
def test_a_faulty_space_is_refused_at_once(api, space, code, cause):
    response = api.post("/sweeps", json={"job": line_job(), "space": space})

    problem = expect_problem(response, 422, code)
    assert problem["field"].startswith("space.")
    assert cause in problem["detail"]


def test_a_sweep_fills_all_workers_and_survives_their_death(deployment):
    deployment.settings["lease_seconds"] = 2
    api = deployment.serve(workers=0)
    workers = [deployment.worker() for _ in range(2)]
    eventually(lambda: len(api.items("/workers")) == 2)
    sweep_id = start(api, endless_job(), {"training.seed": [1, 2, 3]})

    def trials():
        return expect(api.get(f"/sweeps/{sweep_id}"))["trials"]

    eventually(lambda: [trial["status"] for trial in trials()] == ["running"] * 2)
    for worker in workers:
        worker.kill()
    first, second = trials()
    api.cancel(first["job_id"])
    deployment.worker()

    api.wait_for_training(second["job_id"], attempt=2)
    api.cancel(second["job_id"])
    eventually(lambda: len(trials()) == 3)
    assert sorted(trial["params"]["training.seed"] for trial in trials()) == [1, 2, 3]
    assert len(api.items("/jobs")) == 3
