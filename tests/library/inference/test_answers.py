import csv
import io

import numpy as np
import pytest

from epochal.pipeline import predict_rows
from tests.tabular import codes, pets, predict_file, refused, trained

BRIEFLY = {"epochs": 2}


@pytest.fixture(scope="module")
def model():
    return trained(pets(), target="kind", ignore=["food"])


def from_file(model, text, **options):
    return predict_file(model, text, **options)


def test_rows_and_files_get_the_same_answers(model):
    rows = [{"weight": 20.5, "coat": "long"}, {"coat": "scales", "weight": None, "other": 1}]
    answer = predict_rows(model, rows)
    assert answer.predictions == ["dog", "fish"]
    assert sum(answer.probabilities[0].values()) == pytest.approx(1)
    for text in [
        "weight,coat\n20.5,long\n,scales\n",
        "Pets\nCoat;Weight ;x\nLONG;20,5;1,234\nscales;NA;1\n",
    ]:
        assert from_file(model, text).probabilities == answer.probabilities


def test_a_rows_answer_does_not_depend_on_its_batch(model):
    rows = pets(600, seed=3)
    together = predict_rows(model, rows).decoded[0]
    alone = [predict_rows(model, [row]).decoded[0][0] for row in rows[:10]]
    np.testing.assert_allclose(together[:10], alone, atol=1e-6)


def test_an_unseen_label_warns_and_no_rows_get_no_answers(model):
    answer = predict_rows(model, [{"weight": 20, "coat": "curly"}])
    assert (answer.predictions, codes(answer.warnings)) == (["dog"], ["unseen_category"])
    assert predict_rows(model, []).predictions == []


@pytest.mark.parametrize(
    ("row", "code", "column"),
    [
        ({"coat": "long", "wieght": 3}, "missing_column", "weight"),
        ({"coat": "long", "weight": "heavy"}, "unreadable_value", "weight"),
        ({"coat": "long", "weight": True}, "unreadable_value", "weight"),
        ({"coat": "long", "weight": float("inf")}, "unreadable_value", "weight"),
        ({"coat": "long", "weight": 10**400}, "unreadable_value", "weight"),
        ({"coat": "long", "weight": "3 lb"}, "unreadable_value", "weight"),
        ({"coat": "long", "weight": [3]}, "unreadable_value", "weight"),
        ([3, "long"], "invalid_row", None),
    ],
)
def test_a_bad_row_is_named(model, row, code, column):
    with refused(code, row=2, column=column):
        predict_rows(model, [{"coat": "long", "weight": 3}, row])


@pytest.mark.parametrize("labels", [[1, 2], ["1", "2"], [False, True], ["no", "yes"], [0.5, 1.5]])
def test_labels_keep_their_json_type(labels):
    rows = [{"x": at % 2, "output": labels[at % 2]} for at in range(20)]
    predictions = predict_rows(trained(rows, task="classification"), [0, {"x": 1}]).predictions
    assert repr(predictions) == repr(labels)


def test_keyed_values_may_be_bare_and_are_answered_in_kind():
    rows = [{"input": {"r": 1}, "output": {"warm": 1}}, {"input": {"b": 1}, "output": {"cold": 1}}]
    bare, named, null = predict_rows(
        trained(rows), [{"b": 1}, {"input": {"b": 1}}, None]
    ).predictions
    assert bare == named == pytest.approx({"warm": 0, "cold": 1}, abs=0.1)
    assert list(null) == ["warm", "cold"]


def test_an_empty_or_null_object_means_the_same_alone_as_in_a_batch():
    model = trained([{"input": {key: 1}, "output": at / 2} for at, key in enumerate("abc")])
    inputs = [{}, {"a": None}, None, {"b": 1}]
    alone = [predict_rows(model, [each]).predictions[0] for each in inputs]
    assert predict_rows(model, inputs).predictions == pytest.approx(alone, abs=1e-6)


def test_arrays_must_have_the_trained_shape_and_sequences_any_length():
    fixed = trained([{"input": [at, 1], "output": at / 2} for at in range(4)], training=BRIEFLY)
    with refused("wrong_shape", "[2]", row=2, column="input"):
        predict_rows(fixed, [[1, 2], [1, 2, 3]])
    network = {"layers": [{"type": "gru", "units": 3}, {"type": "dense"}]}
    rows = [{"input": [[at, 1]] * at, "output": at / 2} for at in range(1, 5)]
    recurrent = trained(rows, network=network, training=BRIEFLY)
    inputs = [[[1, 2]], None, [[3, 1]] * 20]
    alone = [predict_rows(recurrent, [each]).predictions[0] for each in inputs]
    assert predict_rows(recurrent, inputs).predictions == pytest.approx(alone, abs=1e-5)


def test_the_training_data_settles_what_is_ambiguous_in_a_row():
    text = "day;price;output\n" + "".join(
        f"{day}/03/2024;{day},5 €;{day},25\n" for day in range(1, 29)
    )
    model = trained(text, training=BRIEFLY)
    written = predict_rows(model, [{"day": "02/03/2024", "price": "1,125 €"}])
    plain = predict_rows(model, [{"day": "2024-03-02", "price": 1.125}])
    assert written.predictions == plain.predictions


def test_members_of_objects_are_found_in_rows():
    rows = [
        {"pet": {"coat": row["coat"], "weight": row["weight"]}, "output": row["kind"]}
        for row in pets()
    ]
    assert predict_rows(trained(rows), rows[:3]).predictions == ["cat", "dog", "fish"]


def test_formulas_in_csv_answers_stay_text():
    labels = ["=1+1", 'a,"b"']
    model = trained([{"x": at % 2, "output": labels[at % 2]} for at in range(20)])
    header, *lines = csv.reader(io.StringIO(predict_rows(model, [0, 1]).to_csv().decode()))
    assert header == ["prediction", "probability_=1+1", 'probability_a,"b"']
    assert [line[0] for line in lines] == ["'=1+1", 'a,"b"']


def test_negative_numbers_in_csv_answers_stay_numbers():
    model = trained(
        [{"x": at, "=a": -at - 9.5, "b": at / 2} for at in range(9)], target=["=a", "b"]
    )
    answer = predict_rows(model, [3])
    header, line = csv.reader(io.StringIO(answer.to_csv().decode()))
    assert header == ["'=a", "b"]
    assert list(map(float, line)) == list(answer.predictions[0].values())
