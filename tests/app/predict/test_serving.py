"""The compiled path and the fast_path mean what the plain path means, whatever else goes on."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
from sqlalchemy import create_engine, text

from epochal.app.open_inference import replies
from epochal.app.predict.bodies import answer_rows, to_json_for_each
from epochal.app.predict.micro_batching import MicroBatcher
from epochal.app.predict.served import Served
from epochal.pipeline import predict_rows
from epochal.problems import Problem
from gpu_engine import WouldBlock
from tests.library.formats.test_columns import FEATURES, ROW, ROWS, UNUSUAL, flat, quickly
from tests.programs import eventually
from tests.service import A_PENGUIN, expect, expect_problem, line_job, on_sqlite
from tests.tabular import LIMITS


def serve(model):
    return Served("model", model, 0, LIMITS, lambda _: None)


@pytest.fixture(scope="module")
def model():
    return quickly(ROWS, target="kind", features=FEATURES, training={"members": 2})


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

    with pytest.raises(WouldBlock):
        served.answer_nowait([ROW])
    expected = predict_rows(served.model, [ROW]).probabilities
    assert served.answer_nowait([ROW]).probabilities == expected
    with pytest.raises(WouldBlock):
        served.answer_nowait([ROW] * 2000)


@pytest.mark.parametrize(
    ("rows", "passes"),
    [
        ([{"weight": 4.5}, {"tame": "no"}, {"tame": None}], 1),
        ([{"weight": 4.5}, {"coat": None}, {"weight": None}], None),  # gaps that training lacked
        ([{"weight": 4.5}, {"coat": "feathers"}, {"coat": "fur"}], None),  # warnings count rows
        ([{"weight": "1,234"}, {"weight": "4,5"}], None),  # the second would settle the first
        ([{"weight": 4.5}, {"weight": "heavy"}], None),
    ],
)
def test_requests_that_come_together_are_answered_as_they_are_alone(rows, passes, monkeypatch):
    served = serve(quickly(ROWS, target="kind", features=["weight", "coat", "tame"]))
    predict_rows(served.model, [ROW])
    requests = [[ROW | row] * count for count, row in enumerate(rows, 1)]

    async def ask(requests):
        gathering = MicroBatcher(answer_rows, to_json_for_each)
        asked = (gathering.reply(served, own, len(own)) for own in requests)
        return list(map(repr, await asyncio.gather(*asked, return_exceptions=True)))

    alone = [reply for own in requests for reply in asyncio.run(ask([own]))]
    monkeypatch.setattr(served, "answer_nowait", counted := Mock(wraps=served.answer_nowait))

    assert asyncio.run(ask(requests)) == alone
    assert counted.call_count == (passes or 1 + len(requests))


def tensor_question(id, weights, coat, datatype="FP64", **fields):
    inputs = [
        {"name": "weight", "datatype": datatype, "shape": [len(weights), 1], "data": weights},
        {
            "name": "coat",
            "datatype": "BYTES",
            "shape": [len(weights)],
            "data": [coat] * len(weights),
        },
    ]
    body = json.dumps({"id": id, "inputs": inputs, **fields}).encode()
    return replies.Question(body, len(body), "pets", None)


@pytest.mark.parametrize(
    ("third", "passes"),
    [
        ({"parameters": {"binary_data_output": True}}, 1),
        ({"outputs": [{"name": "probabilities"}]}, 1),
        ({"datatype": "INT32"}, 2),
        ({"coat": "feathers"}, 4),
        ({"outputs": [{"name": "absent"}]}, 4),
    ],
)
def test_tensors_that_come_together_are_answered_as_they_are_alone(third, passes):
    served = serve(quickly(ROWS, target="kind", features=["weight", "coat"]))
    predict_rows(served.model, [ROW])
    usual = ROW["coat"]
    questions = [
        tensor_question("a", [4.5], coat=usual),
        tensor_question("b", [3.5, 6.5], coat=usual),
        tensor_question("c", [4, 5, 6], **{"coat": usual} | third),
    ]
    answer = Mock(wraps=lambda served, questions: replies.answer(served.hurried, questions))

    async def ask(questions):
        batcher = MicroBatcher(answer, replies.write)
        asked = (batcher.reply(served, each, each.rows, each.form) for each in questions)
        return list(map(repr, await asyncio.gather(*asked, return_exceptions=True)))

    together = asyncio.run(ask(questions))

    assert answer.call_count == passes
    assert together == [reply for each in questions for reply in asyncio.run(ask([each]))]


def test_other_requests_do_not_dilute_a_warning_of_gaps():
    served = serve(quickly(ROWS, target="kind", features=["weight", "age"]))
    predict_rows(served.model, [ROW])

    async def ask():
        batcher, requests = (
            MicroBatcher(answer_rows, to_json_for_each),
            [[ROW | {"age": None}] * 10, *[[ROW] * 9] * 5],
        )
        return await asyncio.gather(*(batcher.reply(served, rows, len(rows)) for rows in requests))

    assert [b"missing_values" in reply for reply in asyncio.run(ask())] == [True] + [False] * 5


def test_a_table_is_answered_in_blocks_as_it_is_whole(model, monkeypatch):
    rows, served = [*map(flat, ROWS), *UNUSUAL], serve(model).model
    whole = predict_rows(served, rows)

    monkeypatch.setattr("epochal.features.preprocessing._BLOCK_BYTES", 10_000)
    in_blocks = predict_rows(served, rows)

    assert (in_blocks.probabilities, in_blocks.warnings) == (whole.probabilities, whole.warnings)


@pytest.mark.parametrize(
    "cell",
    ["2023-02-28", "2023-02-28 07:05", "2023-02-28T23:59:59Z", "2023-02-30", "2023-02-28T24:00"],
)
def test_a_date_is_read_alone_as_it_is_among_many(model, cell):
    def answer(count):
        try:
            return predict_rows(serve(model).model, [ROW | {"day": cell}] * count).probabilities[0]
        except Problem as problem:
            return problem.detail

    assert answer(1) == answer(200)


@on_sqlite
@pytest.mark.parametrize(
    "change", [{}, {"sex": None}, {"island": "Atlantis"}, {"year": "2008"}, {"year": "soon"}]
)
def test_the_fast_path_answers_as_the_route_does(api, penguins, change):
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
    rows = [{"x": x / 7 + 0.01, "y": 2 * (x / 7 + 0.01)} for x in range(14)]
    contest = {"dataset": expect(api.post("/datasets", json=rows), 201)["id"]}
    api.train(line_job(name="contest", slope=1))

    worse = api.train(line_job(name="contest", slope=5, promote=contest))
    better = api.train(line_job(name="contest", slope=2, promote=contest))

    assert [own["code"] for own in worse["warnings"] if "rmse" in own["detail"]] == ["not_serving"]
    assert api.predict("contest", [1])["model_id"] == better["model_id"]
    unfit = {"dataset": expect(api.post("/datasets", json=[{"x": 1}, {"x": 2}]), 201)["id"]}
    response = api.post("/jobs", json=line_job(name="contest", promote=unfit))
    assert expect_problem(response, 422, "missing_column")["column"] == "y"
