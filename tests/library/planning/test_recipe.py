"""What a job with no network does with text, images and many levels, and what it warns of."""

import numpy as np
import pytest

from epochal.pipeline import predict_rows
from tests.tabular import (
    codes,
    dense,
    evaluated,
    npz,
    pets,
    plan,
    predict_file,
    refused,
    trained,
)

ONE = {"members": 1}


def test_text_many_levels_and_numbers_are_learnt_from_together():
    generator = np.random.default_rng(0)

    def sample():
        mood, shop, x = generator.integers(2), generator.integers(300), generator.random()
        words = [*generator.choice(list("abcdefgh"), 5), ["Awful", "great"][mood]]
        note = " ".join(generator.permutation(words))
        output = float(mood + shop % 2 + x)
        return {"note": note, "shop": f"s{shop}", "x": x, "output": output}

    model = trained([sample() for _ in range(3000)], training=ONE)
    assert model.network.network.input_names == ["note", "shop", "*"]
    report = evaluated(model, [sample() for _ in range(200)])
    assert report["metrics"]["rmse"] < 0.1
    rises = {each["column"]: each["importance"] for each in report["feature_importance"]}
    # Shuffling a term of a sum adds twice its variance to the squared error.
    assert rises == pytest.approx({"note": 1 / 2, "shop": 1 / 2, "x": 1 / 6}, rel=0.25)
    odd = [
        {"note": note, "shop": "new", "x": 0.5} for note in (None, "", "未知 🙂", 7, "a " * 9999)
    ]
    assert np.isfinite(predict_rows(model, odd).predictions).all()


def test_images_get_convolutions_that_find_a_pattern_anywhere():
    generator = np.random.default_rng(0)
    images, labels = generator.integers(40, size=(400, 12, 12), dtype=np.uint8), np.arange(400) % 2
    for image, label, (y, x) in zip(
        images, labels, generator.integers(9, size=(400, 2)), strict=True
    ):
        image[y : y + 1 + 2 * label, x : x + 3 - 2 * label] = 255
    model = trained(npz(input=images[:300], output=labels[:300]), training=ONE)
    assert model.network.network.layers[0].type == "conv2d"
    assert np.mean(predict_rows(model, images[300:].tolist()).predictions == labels[300:]) > 0.9


def test_a_long_tail_keeps_its_order_and_what_lies_beyond_it_is_warned_of():
    x = np.random.default_rng(0).lognormal(0, 2, 1000)
    model = trained(npz(x=x, output=3 * x), training=ONE)
    answer = predict_rows(model, [50, 100, 200])
    assert (answer.predictions, answer.warnings) == (pytest.approx([150, 300, 600], rel=0.25), [])
    (warning,) = predict_rows(model, [1, 2 * x.max().item()]).warnings
    assert (warning.code, warning.column) == ("outside_training_range", "x")
    assert warning.detail.startswith("Row 2")
    assert "far above the training range." in warning.detail  # and not where that ends


def test_a_files_empty_rows_are_skipped_aloud_and_its_missing_values_answered():
    model = trained(npz(x=[0.5, 1, 3], output=[0.5, 1, 3]), training={"epochs": 1})
    for data, inputs, warnings in [
        (b"x,z\n1,1\n,\n\n2,1\n,\n", [1, 2], ["row_left_out"]),
        (b"x,z\n1,1\nNA,\n2,1\n,\n", [1, None, 2], ["missing_values"]),
        (b'x\n1\n""\n\n2\n""\n', [1, None, 2, None], ["missing_values"]),
    ]:
        answer = predict_file(model, data)
        assert answer.predictions == pytest.approx(predict_rows(model, inputs).predictions)
        assert codes(answer.warnings) == warnings


def test_null_leaves_an_option_to_its_default_and_a_schedule_that_ends_learning_is_warned_of():
    usual, nulls = ({"training": own} for own in ({}, dict.fromkeys(["epochs", "optimizer"])))
    assert plan(noise(), **nulls).spec == plan(noise(), **usual).spec
    steep, gentle = ({"schedule": {"type": "exponential", "gamma": g}} for g in (0.1, 0.999))
    assert codes(plan(noise(), training=steep).warnings) == ["schedule_too_steep"]
    assert plan(noise(), training=gentle).warnings == []


def noise(rows=200):
    numbers = np.random.default_rng(0).random((rows, 2)).tolist()
    return [{"a": a, "b": b, "output": "xy"[at % 2]} for at, (a, b) in enumerate(numbers)]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (noise(), []),
        ([row | {"a": row["a"] > 0.5, "b": row["b"] > 0.5} for row in noise()], []),
        (noise() + noise(40), [("duplicate_rows", None)]),
        ([*noise(), {"a": 0.5, "b": 0.5, "output": "z"}], [("rare_class", "output")]),
        (
            [r | {"b": r["b"] if r["output"] == "x" else None} for r in noise()],
            [("target_leak", "b")],
        ),
        ([row | {"output": 7 * row["a"]} for row in noise()], [("target_leak", "a")]),
    ],
)
def test_rows_that_would_flatter_the_model_are_warned_of(rows, expected):
    assert [(each.code, each.column) for each in plan(rows).warnings] == expected


def test_a_bounded_last_layer_is_not_squashed_twice():
    rows = [{"x": x / 50, "output": -1 if x < 0 else 1} for x in range(-50, 50) if abs(x) > 9]
    model = trained(rows, network=dense(8, units=1, activation="tanh"))
    assert predict_rows(model, [1]).probabilities[0]["1"] > 0.9
    with refused("unfit_network", "always 1"):
        plan(pets(), target="food", network=dense(activation="softmax"))


def test_a_column_vector_of_class_numbers_and_a_flat_list_of_steps_are_understood():
    data = npz(input=np.random.default_rng(0).random((30, 5)), output=np.arange(30)[:, None] % 3)
    layers = [{"type": "gru", "units": 2}, {"type": "dense"}]
    job = {"network": {"layers": layers}, "training": {"epochs": 1, "loss": "cross_entropy"}}
    assert evaluated(trained(data, **job), data)["confusion_matrix"]["labels"] == [0, 1, 2]


def test_a_text_label_for_each_step_is_refused_with_the_remedy():
    with refused("unfit_target", "whole number"):
        plan([{"input": [1, 2], "output": ["a", "b"]}, {"input": [3], "output": ["b"]}])


def test_a_spreadsheets_day_numbers_are_dates_once_the_job_says_so():
    planned = plan("day,output\n45292,0.5\n45293.5,1.5\n", columns={"day": "datetime"})
    times = planned.rows.training.columns["day"].values.astype("datetime64[s]")
    assert times.astype(str).tolist() == ["2024-01-01T00:00:00", "2024-01-02T12:00:00"]
