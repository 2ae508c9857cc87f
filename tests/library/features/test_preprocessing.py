import zlib

import numpy as np
import pytest

from epochal.features.encoders import OWN_SLOTS
from epochal.features.scaling import quantiles
from epochal.features.schema import bind
from epochal.tables.hints import Hints
from tests.tabular import codes, dense, npz, pets, plan, read

ALL_ROWS = {"validation": 0}


def encode(planned, rows):
    preprocessing = planned.preprocessing
    columns = bind(preprocessing.columns, read(rows).columns, Hints())
    return preprocessing.encode(columns), codes(preprocessing.check(columns))


def plan_for(values, **fields):
    rows = [{"x": value, "output": at + 0.5} for at, value in enumerate(values)]
    return plan(rows, training=ALL_ROWS, features=["x"], **fields)


def encoded(planned, values):
    return encode(planned, [{"x": value} for value in values])[0].inputs["input"]


def test_numbers_are_scaled_robustly_damped_beyond_three_and_flagged_where_missing():
    planned = plan_for([10, 20, 30, 40, 1e6, None])  # median 30, quartiles 20 and 40
    expected = [[0, 0], [1, 0], [3 + np.log(5e10), 0], [0, 1]]
    np.testing.assert_allclose(encoded(planned, [30, 50, 1e12, None]), expected, rtol=1e-6)


def test_nothing_is_learnt_from_the_validation_rows():
    rows = pets()
    job = {"target": "food", "training": {"members": 1}}
    first = plan(rows, **job)
    for at in first.rows.validation.indices:
        rows[at] |= {"weight": 1e6, "coat": "feathers"}
    second = plan(rows, **job)
    assert second.preprocessing == first.preprocessing
    food = [rows[at]["food"] for at in first.rows.training.indices]
    assert second.objective.targets[0].center == pytest.approx([np.mean(food)])


def test_bins_fill_up_one_after_another_between_the_quantiles():
    planned = plan_for([0, 10, 20, 40, 80], bins=4)  # a gain of 2 over the root of 4 bins
    expected = [[0, 0, 0, 0], [1, 1, 0.25, 0], [1, 1, 1, 1], [1, 1, 0, 0]]
    assert (encoded(planned, [-5, 25, 99, None])[:, 1:] + 0.5).tolist() == expected


def test_text_is_hashed_as_the_model_format_says():
    planned = plan_for(["Call 12345"], columns={"x": "text"}, network=dense())
    tokens = [zlib.crc32(token) for token in b"call 00000 12345 ~call ~0000".split()]
    pair = (tokens[0] * 0x9E3779B1 + tokens[1]) % 2**32
    assert planned.preprocessing.inputs[0].encoders[0].known == sorted([*tokens, pair])


def test_categories_tell_missing_from_unseen_and_ignore_case():
    planned = plan_for(["red", "red", "blue", None])
    examples, warnings = encode(planned, [{"x": x} for x in ["BLUE ", None, "green"]])
    assert examples.inputs["input"].tolist() == [[0, 1, 0], [0, 0, 1], [0, 0, 0]]
    assert warnings == ["unseen_category"]


def test_thousands_of_levels_have_a_bounded_width():
    labels = [f"shop {at}" for at in range(3000)]
    inputs = encoded(plan_for(labels + labels[:5], network=dense()), labels)
    assert inputs.shape == (3000, 2 * OWN_SLOTS)
    assert (inputs.sum(axis=1) == 1).all()
    assert inputs[:, :5].sum() == 5  # the commonest share their slots with no other


def test_dates_give_a_trend_and_repeat_by_the_week():
    days = [str(day) for day in np.arange("2024-01-01", "2024-03-01", dtype="datetime64[D]")]
    monday, tuesday, next_monday = encoded(plan_for(days), [days[0], days[1], days[7]])
    assert monday[0] < tuesday[0] < next_monday[0]
    np.testing.assert_allclose(monday[1:], next_monday[1:], atol=1e-6)
    assert np.abs(monday[1:] - tuesday[1:]).max() > 0.5


def test_keys_bind_by_name():
    planned = plan_for([{"r": 1}, {"g": 1}], preprocess="none")
    examples, warnings = encode(planned, [{"x": {"g": 2, "new": 5}}, {"x": {"g": 3, "r": 4}}])
    assert (examples.inputs["input"].tolist(), warnings) == ([[0, 2], [4, 3]], ["unseen_key"])


def test_a_recurrent_network_gets_whole_sequences_and_their_lengths():
    network = {"layers": [{"type": "gru", "units": 2}, {"type": "dense"}]}
    planned = plan_for([[1], [1, 2]], network=network, preprocess="none")
    examples, _ = encode(planned, [{"x": [7]}, {"x": [4, 5, 6]}])
    assert examples.inputs["input"].tolist() == [[[7], [0], [0]], [[4], [5], [6]]]
    assert examples.lengths["input"].tolist() == [1, 3]


def test_a_dense_network_gets_sequences_stretched_and_never_cut():
    planned = plan_for([[0, 0], [0, 0, 0], [0] * 4], preprocess="none", network=dense())
    expected = [[0, 4, 8, np.log(9 / 3)], [2, 3, 4, np.log(2 / 3)]]
    np.testing.assert_allclose(encoded(planned, [list(range(9)), [2, 4]]), expected, rtol=1e-6)


def test_images_keep_their_shape_only_for_a_network_that_needs_it():
    images = np.random.default_rng(0).integers(0, 256, (40, 6, 6), np.uint8)
    table = read(npz(x=images, output=np.arange(40) % 2))
    convolution = [{"type": "conv2d", "filters": 2}, {"type": "flatten"}, {"type": "dense"}]
    shaped = plan(table, network={"layers": convolution}, training=ALL_ROWS)
    pixels = shaped.rows.training.inputs(shaped.preprocessing).inputs["input"]
    np.testing.assert_allclose(pixels, (images - images.mean()) / images.std(), atol=1e-5)
    assert plan(table, network=dense(4)).preprocessing.shapes == {"input": (36,)}


def test_an_embedding_gets_indices_and_named_inputs_get_their_columns():
    network = {
        "inputs": ["coat", "weight"],
        "layers": [
            {"type": "embedding", "vocabulary": 4, "units": 2, "inputs": ["coat"]},
            {"type": "flatten", "name": "vector"},
            {"type": "concat", "inputs": ["vector", "weight"]},
            {"type": "dense"},
        ],
    }
    planned = plan(pets(), target="kind", ignore=["food"], network=network)
    levels = planned.preprocessing.inputs[0].encoders[0].levels
    examples, _ = encode(planned, [{"coat": coat, "weight": 1} for coat in [*levels, "new"]])
    assert examples.inputs["coat"].tolist() == [[1], [2], [3], [0]]


def test_float32_arrays_reach_the_engine_without_a_copy():
    x, y = np.ones((50, 8), np.float32), np.eye(5, dtype=np.float32)[np.arange(50) % 5]
    table = read(npz(input=x, output=y))
    planned = plan(table, preprocess="none", network=dense(4), training=ALL_ROWS)
    rows = planned.rows.training
    inputs = rows.inputs(planned.preprocessing).inputs["input"]
    assert np.shares_memory(inputs, table.columns["input"].values)
    assert np.shares_memory(rows.outputs(planned.objective, (5,)), table.columns["output"].values)


def test_quantiles_of_a_long_column_do_not_fall_in_step_with_its_cycle():
    hours = np.arange(800_000) % 24.0

    assert quantiles(hours, [0, 0.1, 0.4, 0.9, 1]).tolist() == [0, 2, 9, 21, 23]
