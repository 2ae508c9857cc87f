"""Intervals, reasons and embeddings."""

import json
from itertools import permutations

import numpy as np
import pytest

from epochal.features import preprocessing
from epochal.inference import answers, reasons
from epochal.inference.extras import Extras
from epochal.limits import Limits
from epochal.model.document import TrainedModel
from epochal.pipeline import predict_rows
from tests.library.formats.runtimes import jolted
from tests.tabular import LIMITS, dense, pets, refused, trained

QUICK = {"epochs": 30, "batch_size": 100, "optimizer": {"learning_rate": 0.02}}


def ask(model, rows, **extras):
    return predict_rows(model, rows, extras=Extras(**extras)).to_lists()


def additive(rows, seed):
    """y = 3a + 4b² + a step by `kind`, with noise that grows with `noise`."""
    generator = np.random.default_rng(seed)
    a, b, noise = generator.uniform(-1, 1, (3, rows))
    kind = generator.choice(["x", "y"], rows)
    y = 3 * a + 4 * b**2 + 2 * (kind == "x") + generator.normal(0, 0.2 * np.exp(noise))
    cells = zip(*(each.tolist() for each in (a, b, noise, kind, y)), strict=True)
    return [dict(zip(["a", "b", "noise", "kind", "y"], row, strict=True)) for row in cells]


@pytest.fixture(scope="module")
def model():
    training = QUICK | {"validation": 0.5}
    return trained(additive(6000, 0), target="y", network=dense(16), bins=8, training=training)


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_hold_their_share_where_there_is_little_noise_and_much(model, level):
    rows = additive(4000, 1)
    truth, noise = np.array([[row["y"], row["noise"]] for row in rows]).T

    lower, upper = np.array(ask(model, rows, interval=level)["intervals"]).T

    is_held, widths = (lower <= truth) & (truth <= upper), upper - lower
    assert is_held.mean() == pytest.approx(level, abs=0.04)
    assert is_held[noise > 0.5].mean() == pytest.approx(level, abs=0.08)
    assert widths[noise > 0.5].mean() > 2 * widths[noise < -0.5].mean()


def test_reasons_recover_the_terms_of_an_additive_function(model):
    rows = additive(200, 1)

    answer = ask(model, rows, explain=True)

    for row, found, prediction in zip(rows, answer["reasons"], answer["predictions"], strict=True):
        terms = {"a": 3 * row["a"], "b": 4 * row["b"] ** 2 - 4 / 3, "noise": 0}
        terms["kind"] = 1 if row["kind"] == "x" else -1
        assert found["contributions"] == pytest.approx(terms, abs=0.2)
        assert found["baseline"] + sum(found["contributions"].values()) == pytest.approx(
            prediction, abs=1e-5
        )


def test_reasons_are_near_the_exact_shapley_values_where_columns_interact(model):
    model, (row,) = jolted(model, 1), additive(1, 2)
    stored = model.file.background
    cells = stored.numbers | stored.labels
    background = [{name: cells[name][at] for name in cells} for at in range(stored.rows)]
    exact = dict.fromkeys(cells, 0)

    def worth(taken):
        mixed = [each | {name: row[name] for name in taken} for each in background]
        return np.mean(predict_rows(model, mixed).predictions)

    for order in permutations(cells):
        for at, name in enumerate(order):
            exact[name] += (worth(order[: at + 1]) - worth(order[:at])) / 24

    (found,) = ask(model, [row], explain=True)["reasons"]
    largest = max(map(abs, exact.values()))
    assert found["contributions"] == pytest.approx(exact, abs=0.1 * largest)


def test_the_background_holds_no_training_row(model):
    numbers = model.file.background.numbers

    pairs = set(zip(numbers["a"], numbers["b"], strict=True))

    assert len(pairs & {(row["a"], row["b"]) for row in additive(6000, 0)}) == 0


def test_blocks_and_neighbours_change_nothing(model, monkeypatch):
    rows, extras = additive(9, 1), Extras(interval=0.9, explain=True, layer="0")
    whole = predict_rows(model, rows, extras=extras)
    monkeypatch.setattr(preprocessing, "_BLOCK_BYTES", 1000)
    monkeypatch.setattr(reasons, "_NUMBERS_AT_ONCE", 1000)
    monkeypatch.setattr(answers, "_NUMBERS_A_PART", 1)

    parts = predict_rows(model, rows, extras=extras).parts()

    in_parts = [[column[0] for column in part.columns(False)] for part in parts]
    np.testing.assert_allclose(in_parts, np.array(whole.columns(False)).T, atol=1e-5)
    assert whole.to_csv().startswith(b"prediction,lower,upper,baseline,contribution_a,")


@pytest.mark.parametrize("has_background", [True, False])
def test_reasons_add_up_to_the_predicted_class_for_every_type_of_column(has_background):
    rows = [
        row
        | {"born": f"2020-01-{1 + at % 28:02}", "tame": at % 2 == 0, "walk": [1.5] * (1 + at % 4)}
        | {"note": f"eats {at % 5} times a day", "sizes": {"leg": at % 3}, "age": at % 9 or None}
        for at, row in enumerate(pets(40))
    ]
    fields = {"target": ["kind", "coat"], "columns": {"note": "text"}, "training": {"epochs": 1}}
    model = jolted(trained(rows, **fields), 1)
    model = model if has_background else model.with_fields(background=None)

    answer = ask(model, rows[:5], explain=True)

    for labels, shares, found in zip(*answer.values(), strict=True):
        for target, label in labels.items():
            contributions = found[target]["contributions"]
            assert contributions.keys() == rows[0].keys() - {"kind", "coat"}
            total = found[target]["baseline"] + sum(contributions.values())
            assert total == pytest.approx(shares[target][label], abs=1e-5)


def test_an_embedding_is_the_output_of_its_layer():
    rows = [{"input": [at % 3, at % 5 / 2], "output": [at / 9, -at / 7]} for at in range(30)]
    model = trained(rows, network=dense(4), preprocess="none", training={"epochs": 1})
    weights, x = model.network.parameters, np.array([row["input"] for row in rows])

    answer = ask(model, x.tolist(), layer=0, interval=0.8)

    expected = np.tanh(x @ weights["0.weight"] + weights["0.bias"])
    np.testing.assert_allclose(answer["embeddings"], expected, atol=1e-6)
    np.testing.assert_allclose(
        np.mean(answer["intervals"], axis=1), answer["predictions"], atol=1e-6
    )
    with refused("no_embeddings", "'0', '1'", field="layer"):
        ask(model, [], layer="hidden")
    with refused("no_interval", "at most 0.85", field="interval"):
        ask(model, [], interval=0.9)
    with refused("no_reasons", field="explain"):
        ask(model, [], explain=True)


def test_intervals_that_do_not_fit_their_model_are_refused(model):
    document = json.loads(model.to_json())
    document["conformal"]["places"]["input"][0] = 999

    with refused("damaged_model", field="conformal"):
        TrainedModel.from_document(document, LIMITS)


def test_too_much_explaining_is_refused_before_any_answer(model, monkeypatch):
    rows, explain = additive(11, 1), Extras(explain=True)
    limits = Limits(max_explain_steps=10 * 4 * model.file.background.rows)
    assert len(predict_rows(model, rows[:10], limits, extras=explain)) == 10
    assert len(predict_rows(model, rows, limits, extras=Extras(interval=0.9))) == 11
    monkeypatch.delattr(TrainedModel, "predict")

    with refused("limit_exceeded", "allows 10 rows", field="explain"):
        predict_rows(model, rows, limits, extras=explain)
