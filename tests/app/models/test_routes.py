from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service import A_PENGUIN, endless_job, expect, expect_problem, line_job, warning_codes


def slope(api, reference):
    return round(api.predict(reference, [1])["predictions"][0])


@pytest.fixture
def exported(api):
    return api.get(f"/models/{api.train(line_job())['model_id']}/export").content


def test_a_later_version_serves_only_when_promoted(api):
    first = api.train(line_job(name="line", slope=1))
    second = api.train(line_job(name="line", slope=2))
    assert (slope(api, "line"), slope(api, "line:2")) == (1, 2)
    assert "not_serving" not in warning_codes(first)
    assert "not_serving" in warning_codes(second)

    api.train(line_job(name="line", slope=3, promote=True))
    assert slope(api, "line") == 3

    rolled_back = expect(api.put("/models/line/serving", json={"version": 2}))
    assert (rolled_back["id"], rolled_back["job_id"]) == (second["model_id"], second["id"])
    assert slope(api, "line") == 2
    versions = [(model["version"], model["serving"]) for model in api.items("/models", name="line")]
    assert versions == [(3, False), (2, True), (1, False)]
    expect_problem(api.put("/models/line/serving", json={"version": 4}), 404, "model_not_found")


def test_an_export_imported_again_predicts_the_same(api, penguins):
    model_id = api.train({"dataset": penguins, "target": "species"})["model_id"]
    export = api.get(f"/models/{model_id}/export")

    copy = expect(api.post("/models?name=Pingüino (copy)", content=export.content), 201)

    assert (copy["version"], copy["serving"], copy["job_id"]) == (1, True, None)
    assert expect(api.get("/models/Pingüino (copy)")) | {"warnings": []} == copy
    original = api.predict(model_id, [A_PENGUIN])
    assert api.predict(copy["name"], [A_PENGUIN]) == original | {"model_id": copy["id"]}


def test_a_damaged_model_is_refused_and_takes_no_version(api, exported):
    expect(api.post("/models?name=damaged", content=exported[:-40]), 422)

    assert expect(api.post("/models?name=damaged", content=exported), 201)["version"] == 1


def test_imports_at_once_get_a_version_each_and_one_serves(api, exported):
    def post(_):
        return expect(api.post("/models?name=race", content=exported), 201)

    with ThreadPoolExecutor(6) as threads:
        models = sorted(
            (model["version"], model["serving"]) for model in threads.map(post, range(6))
        )

    assert models == [(1, True)] + [(version, False) for version in range(2, 7)]


def test_the_serving_version_is_deleted_last_and_numbers_are_not_reused(api, exported):
    for _ in range(2):
        expect(api.post("/models?name=gone", content=exported), 201)
    assert slope(api, "gone") == 2  # now it is in the cache

    expect_problem(api.delete("/models/gone:1"), 409, "model_serving")
    expect(api.delete("/models/gone:2"), 204)
    expect(api.delete("/models/gone"), 204)

    response = api.post("/predict", json={"model": "gone", "inputs": [1]})
    expect_problem(response, 404, "model_not_found")
    again = expect(api.post("/models?name=gone", content=exported), 201)
    assert (again["version"], again["serving"]) == (3, True)


def test_a_model_stays_while_a_job_goes_on_from_it(api):
    base = api.train(line_job())
    api.submit(endless_job())  # keeps the next one queued
    request = {"dataset": base["spec"]["dataset"], "target": "y", "from_model": base["model_id"]}
    job_id = api.submit(request)

    expect_problem(api.delete(f"/models/{base['model_id']}"), 409, "in_use")

    api.cancel(job_id)
    expect(api.delete(f"/models/{base['model_id']}"), 204)
    assert api.job(base["id"])["model_id"] is None


@pytest.mark.parametrize("name", ["a:1", "a/b", "nul\0", "..", "n" * 101, f"model_{'0' * 22}"])
def test_a_name_that_could_not_be_referred_to_is_refused(api, name):
    trained = api.post("/jobs", json=line_job(name=name))
    imported = api.post("/models", params={"name": name}, content="{}")

    assert expect(trained, 422)["field"] == expect(imported, 422)["field"] == "name"


@pytest.mark.parametrize("reference", ["none", "a:", ":1", "a:b", f"a:{2**70}", "a:²"])
def test_an_odd_reference_is_a_404(api, reference):
    expect_problem(api.get(f"/models/{reference}"), 404, "model_not_found")
