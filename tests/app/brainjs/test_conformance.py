"""Training, prediction and `test` against values that brain.js itself computed."""

import json

import pytest

from epochal.pipeline import predict_rows
from gpu_engine import ArrayBackend, select_backend
from tests.app.brainjs.helpers import close_to, exported, imported
from tests.service import ROOT, expect, on_sqlite
from tests.tabular import evaluated, fitted, trained

CASES = ROOT.parent / "shared" / "conformance" / "brainjs_cases.json"
STRUCTURE = ["sizes", "inputLookup", "inputLookupLength", "outputLookup", "outputLookupLength"]


def cases(*words):
    if not CASES.exists():
        return [pytest.param(None, None, marks=pytest.mark.skip(reason="no ../shared/conformance"))]
    file = json.loads(CASES.read_text())
    # `corrected` has the values without brain.js's lagging update of biases under Adam.
    chosen = [
        pytest.param(case | case.get("corrected", {}), file["tolerance"], id=case["name"])
        for case in file["cases"]
        if not words or any(word in case["name"] for word in words)
    ]
    assert len(chosen) >= max(1, len(words))
    return chosen


def only(document, names):
    return {name: document[name] for name in names}


def check(case, tolerance, *, model, metrics, callbacks, predictions, test):
    compared = [*STRUCTURE, "type", "layers", "trainOpts"]
    assert only(model, compared) == close_to(only(case["expected_model"], compared), **tolerance)
    assert model["trainOpts"] == case["expected_model"]["trainOpts"]
    assert metrics["iterations"] == case["expected_iterations"]
    assert metrics["error"] == close_to(case["expected_error"], **tolerance)
    assert callbacks == close_to(case["expected_callbacks"], **tolerance)
    assert predictions == close_to([probe["output"] for probe in case["probes"]], **tolerance)
    assert only(test, case["expected_test"]) == close_to(case["expected_test"], **tolerance)


@pytest.mark.parametrize("backend", [ArrayBackend(), select_backend("cpu")], ids=["array", "cpu"])
@pytest.mark.parametrize(("case", "tolerance"), cases())
def test_training_on_from_an_import_gives_what_brainjs_gives(case, tolerance, backend):
    points = []

    result = fitted(
        case["data"],
        base=imported(case["initial_model"])[0],
        brainjs=case["train_options"],
        backend=backend,
        on_progress=lambda progress: points.extend(progress.points),
    )

    period = result.model.file.brainjs.callbackPeriod
    check(
        case,
        tolerance,
        model=exported(result.model),
        metrics=result.metrics,
        callbacks=[{"iterations": p.epoch, "error": p.loss} for p in points[period - 1 :: period]],
        predictions=predict_rows(result.model, [p["input"] for p in case["probes"]]).predictions,
        test=evaluated(result.model, case["data"]),
    )


@pytest.mark.parametrize(("case", "tolerance"), cases())
def test_options_and_data_give_the_sizes_and_lookups_of_brainjs(case, tolerance):
    model = trained(case["data"], brainjs=case["constructor_options"] | {"iterations": 1})

    assert only(exported(model), STRUCTURE) == only(case["initial_model"], STRUCTURE)


@on_sqlite
@pytest.mark.parametrize(("case", "tolerance"), cases("threshold", "integer_like", "custom_betas"))
def test_the_same_holds_over_http(api, case, tolerance):
    start = expect(api.post("/models", json=case["initial_model"]), 201)["id"]

    job = api.train({"data": case["data"], "from_model": start, "brainjs": case["train_options"]})

    model = job["model_id"]
    check(
        case,
        tolerance,
        model=api.export(model, "brainjs"),
        metrics=job["metrics"],
        callbacks=expect(api.get(f"/jobs/{job['id']}/curve"))["callbacks"],
        predictions=api.predict(model, [probe["input"] for probe in case["probes"]])["predictions"],
        test=api.evaluate(model, data=case["data"]),
    )
