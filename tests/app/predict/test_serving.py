"""The compiled path and the shortcut mean what the plain path means, whatever else goes on."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sqlalchemy import create_engine, text

from app.predict.answers import predict_rows
from app.predict.served import Served
from gpu_engine import NotAtOnce
from tests.app.exports.test_columns import ROW, ROWS, UNUSUAL, flat, quickly
from tests.programs import eventually
from tests.service import A_PENGUIN, expect, expect_problem, line_job, on_sqlite
from tests.tabular import LIMITS


def serve(model):
    return Served("model", model, 0, LIMITS, lambda _: None)


@pytest.fixture(scope="module")
def model():
    return quickly(ROWS, target="kind", features=[*ROW.keys() - {"kind"}], training={"members": 2})


def test_compiled_answers_match_the_reference_and_ignore_their_batch(model):
    rows, served = [*map(flat, ROWS), *UNUSUAL], serve(model).model

    [together] = predict_rows(served, rows * 40).decoded

    np.testing.assert_allclose(together[: len(rows)], predict_rows(model, rows).decoded[0], 1e-4)
    alone = [predict_rows(served, [row]).decoded[0][0].tolist() for row in rows]
    assert together.tolist() == alone * 40


def test_threads_that_share_a_model_get_their_own_answers(model):
    rows, served = list(map(flat, ROWS)), serve(model).model

    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda row: predict_rows(served, [row]).probabilities[0], rows * 5)

    assert list(answers) == predict_rows(served, rows).probabilities * 5


def test_the_event_loop_is_spared_compiling_and_large_requests():
    served = serve(quickly(ROWS, target="kind", features=["weight", "coat"]))

    with pytest.raises(NotAtOnce):
        served.answer_at_once([ROW])
    expected = predict_rows(served.model, [ROW]).probabilities
    assert served.answer_at_once([ROW]).probabilities == expected
    with pytest.raises(NotAtOnce):
        served.answer_at_once([ROW] * 5000)


@on_sqlite
@pytest.mark.parametrize(
    "change", [{}, {"sex": None}, {"island": "Atlantis"}, {"year": "2008"}, {"year": "soon"}]
)
def test_the_shortcut_answers_as_the_route_does(api, penguins, change):
    job = {"dataset": penguins, "target": "species", "training": {"epochs": 1, "members": 1}}
    model = api.train(job)["model_id"]
    api.predict(model, [A_PENGUIN])
    request = api.build_request(
        "POST", "/predict", json={"model": model, "inputs": [A_PENGUIN | change]}
    )

    quick = api.send(request)
    routed = api.post("/predict", content=iter([request.content]))  # of no stated length

    assert (quick.status_code, quick.content) == (routed.status_code, routed.content)


def test_a_switch_drops_no_request_and_reaches_every_process(deployment):
    api, other = deployment.serve(), deployment.serve(workers=0)
    ids = [api.train(line_job(name="line", slope=slope))["model_id"] for slope in (1, 2)]
    slopes, stop = dict(zip(ids, (1, 2), strict=True)), threading.Event()

    def ask(client):
        seen = set()
        while not stop.is_set():
            answer = client.predict("line", [1])
            assert round(answer["predictions"][0]) == slopes[answer["model_id"]]
            seen.add(answer["model_id"])
        return seen

    with ThreadPoolExecutor() as pool:
        askers = [pool.submit(ask, client) for client in (api, other)]
        try:
            for version in (2, 1, 2):
                chosen = expect(api.put("/models/line/serving", json={"version": version}))["id"]
                assert api.predict("line", [1])["model_id"] == chosen
                eventually(lambda id=chosen: other.predict("line", [1])["model_id"] == id)
                time.sleep(0.1)
        finally:
            stop.set()

    assert [asker.result() for asker in askers] == [set(ids)] * 2


def test_a_loaded_model_answers_without_its_database(deployment):
    api = deployment.serve()
    api.train(line_job(name="line"))
    before = api.predict("line", [1])

    engine = create_engine(deployment.settings["database_url"])
    with engine.begin() as connection:
        connection.execute(text("ALTER TABLE models RENAME TO gone"))
    engine.dispose()

    assert api.get("/models/line").is_server_error
    assert api.predict("line", [1]) == before


def test_a_version_is_promoted_only_if_it_scores_better(api):
    rows = line_job(slope=2)["data"]
    contest = {"dataset": expect(api.post("/datasets", json=rows), 201)["id"]}
    api.train(line_job(name="contest", slope=1))

    worse = api.train(line_job(name="contest", slope=5, promote=contest))
    better = api.train(line_job(name="contest", slope=2, promote=contest))

    assert [own["code"] for own in worse["warnings"] if "rmse" in own["detail"]] == ["not_serving"]
    assert api.predict("contest", [1])["model_id"] == better["model_id"]
    unfit = {"dataset": expect(api.post("/datasets", json=[{"x": 1}, {"x": 2}]), 201)["id"]}
    response = api.post("/jobs", json=line_job(name="contest", promote=unfit))
    assert expect_problem(response, 422, "missing_column")["column"] == "y"
