"""Rows that were broken on their way get a warning, and sound ones get none."""

import numpy as np
import pytest

from epochal.model.document import TrainedModel
from epochal.pipeline import predict_rows
from tests.service import ROOT
from tests.tabular import LIMITS, dense, npz, pets, predict_file, trained

QUICK = {"epochs": 1}


def warned(answer):
    return [(warning.code, warning.column) for warning in answer.warnings]


@pytest.fixture(scope="module")
def rows():
    return [
        pet
        | {"tame": at % 2 == 0, "day": f"2024-01-{at % 28 + 1:02}", "size": [at % 5, at % 3]}
        | {"toys": {"ball": at % 4}, "note": f"pet {at} is fed at {at % 9} every day of the week"}
        | {"age": None if at % 10 == 0 else at % 11}
        for at, pet in enumerate(pets())
    ]


@pytest.fixture(scope="module")
def model(rows):
    return trained(rows, target="kind", columns={"note": "text"}, network=dense(), training=QUICK)


@pytest.mark.parametrize("column", ["weight", "coat", "tame", "day", "size", "toys", "note"])
def test_a_gap_where_training_had_none_is_named(model, rows, column):
    answer = predict_rows(model, [rows[1], rows[2] | {column: None}])

    assert warned(answer) == [("missing_values", column)]
    assert answer.warnings[0].detail.startswith("Row 2")


def test_usual_gaps_pass_and_a_column_of_nothing_else_does_not(model, rows):
    assert warned(predict_rows(model, rows)) == warned(predict_rows(model, rows[:1])) == []
    emptied = [row | {"age": None} for row in rows]
    assert warned(predict_rows(model, emptied)) == [("missing_values", "age")]


def test_gaps_in_a_file_are_named_too():
    model = trained(pets(), target="kind", training=QUICK)
    answer = predict_file(model, "weight,coat,food\n,short,1100\n,long,1600\n")
    assert warned(answer) == [("missing_values", "weight")]


def test_a_model_of_format_1_knows_which_columns_had_no_gaps():
    stored = (ROOT / "tests" / "frozen" / "0.1.0" / "table.model.json").read_bytes()
    model = TrainedModel.from_json(stored, LIMITS)
    answer = predict_rows(model, [dict.fromkeys(model.file.feature_names)])
    assert {code for code, _ in warned(answer)} == {"missing_values"}


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 3), (64,)], ids=str)
@pytest.mark.parametrize("in_bytes", [True, False])
def test_an_image_on_another_scale_is_named(shape, in_bytes):
    pixels = np.random.default_rng(0).integers(256, size=(60, *shape), dtype=np.uint8)
    usual, other = (pixels, pixels / 255) if in_bytes else (pixels / 255, pixels)
    model = trained(npz(input=usual[:40], output=np.arange(40) % 2), training=QUICK)

    assert ("unexpected_scale", "input") in warned(predict_rows(model, other[40:41].tolist()))
    sound = [*usual[40:].tolist(), np.zeros(shape).tolist()]
    assert ("unexpected_scale", "input") not in warned(predict_rows(model, sound))
