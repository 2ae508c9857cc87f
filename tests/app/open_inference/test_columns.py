"""Tensors mean what rows mean, for each type of column and of target."""

import numpy as np
import pytest

from epochal.app.open_inference.columns import predict_tensors
from epochal.features import steps
from epochal.formats.onnx import model as onnx_model
from epochal.kinds import kind_of_model
from epochal.pipeline import predict_rows
from tests.library.formats.runtimes import as_tensors, assert_same, load_onnx
from tests.library.formats.test_columns import FEATURES, ROW, ROWS, flat, quickly
from tests.tabular import LIMITS, dense, refused, trained

ASKED = [*map(flat, ROWS[:12]), dict.fromkeys(ROW), ROW | {"coat": "feathers", "weight": 1e9}]


@pytest.fixture(scope="module")
def model():
    return quickly(ROWS, target="kind", features=FEATURES, network=dense(4))


def outputs(model, tensors):
    answer = predict_tensors(model, tensors, LIMITS)
    return {spec.name: array for spec, array in answer.to_tensors(model.file)}


def test_tensors_get_the_answers_and_warnings_of_rows(model):
    answer = predict_tensors(model, as_tensors(model.file, ASKED), LIMITS)

    expected = predict_rows(model, ASKED)
    assert answer.probabilities == expected.probabilities
    assert answer.warnings == expected.warnings != []


def test_values_may_come_as_text_in_other_types_and_without_their_last_axis(model):
    rows = [flat(ROWS[at]) for at in (1, 2, 3)]
    tensors = as_tensors(model.file, rows)
    tensors["age"] = tensors["age"].astype(np.uint8)[:, 0]
    tensors["tame"] = tensors["tame"].astype(bool)
    tensors["Not used"] = np.zeros(7)
    tensors["Coat "] = tensors.pop("coat")
    for name in ("day", "born", "price"):
        tensors[name] = np.array([row[name] for row in rows], object)

    answer = predict_tensors(model, tensors, LIMITS)

    assert answer.probabilities == predict_rows(model, rows).probabilities


@pytest.mark.parametrize(
    "fields",
    [
        {"target": "stamp"},
        {"target": "size"},
        {"target": "toys"},
        {"target": ["kind", "tame"]},
        {"target": "home.floor", "task": "classification"},
    ],
    ids=str,
)
def test_outputs_are_those_of_the_onnx_export(fields):
    model = quickly(ROWS, features=["weight", "age", "walks"], network=dense(4), **fields)
    tensors = as_tensors(model.file, ASKED)

    answered = outputs(model, tensors)

    expected = load_onnx(onnx_model.write(model, "m")).run(list(answered), tensors)
    assert list(answered) == [
        spec.name for spec in kind_of_model(model.file).output_tensors(model.file)
    ]
    for own, other in zip(answered.values(), expected, strict=True):
        assert (own.shape, own.dtype) == (other.shape, other.dtype)
        assert_same(own.tolist(), other.tolist())


def test_answers_for_each_step_are_padded():
    rows = [{"x": row["walks"], "y": [a for a, _ in row["walks"]]} for row in ROWS]
    model = quickly(rows, target="y")
    tensors = as_tensors(model.file, rows[:4])

    padded = outputs(model, tensors)["prediction"]

    expected = predict_rows(model, rows[:4])
    is_real = steps.real(expected.lengths)
    assert padded.shape == (4, 4, 1)
    assert padded[is_real].tolist() == expected.decoded[0].tolist()
    assert np.isnan(padded[~is_real]).all()
    assert outputs(model, {"x": tensors["x"][:0]})["prediction"].shape == (0, 1, 1)


def test_a_forecast_gives_its_times():
    rows = [{"day": f"2024-01-{day:02}", "sales": day % 7} for day in range(1, 32)]
    forecast = {"time": "day", "horizon": 2}
    model = trained(rows, target="sales", forecast=forecast, training={"epochs": 1})

    answered = outputs(model, as_tensors(model.file, rows))

    expected = predict_rows(model, rows).predictions
    assert answered["time"].tolist() == [["2024-02-01"], ["2024-02-02"]]
    assert answered["prediction"].tolist() == [[step["value"]] for step in expected]


@pytest.mark.parametrize(
    ("name", "array", "code"),
    [
        ("weight", None, "missing_column"),
        ("weight", np.zeros((2, 1)), "invalid_tensor"),
        ("weight", np.zeros((1, 2)), "wrong_shape"),
        ("weight", np.array([np.inf]), "unreadable_value"),
        ("weight", np.array(["heavy"], object), "unreadable_value"),
        ("day", np.array([np.inf]), "unreadable_value"),
        ("toys", np.zeros((1, 3)), "wrong_shape"),
        ("size", np.zeros((1, 3)), "wrong_shape"),
        ("size", np.array([["1", "2"]], object), "wrong_column_type"),
        ("walks", np.zeros((1, 3, 5)), "wrong_shape"),
    ],
)
def test_a_misfit_is_named(model, name, array, code):
    tensors = as_tensors(model.file, [ROW]) | {name: array}

    with refused(code, mentions=name):
        outputs(model, {key: own for key, own in tensors.items() if own is not None})
