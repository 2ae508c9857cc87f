"""Skewed regression targets, and wild ones."""

import numpy as np
import pytest

from epochal.pipeline import predict_rows
from tests.tabular import codes, dense, plan, refused, trained


def table(x, y):
    return [{"x": a, "y": b} for a, b in zip(x.tolist(), y.tolist(), strict=True)]


def skewed(rows, seed, sign=1):
    generator = np.random.default_rng(seed)
    x = generator.uniform(0, 8, rows)
    return x, sign * np.exp(x + generator.normal(0, 0.3, rows))


def power_of(x, y, **fields):
    power = plan(table(x, y), target="y", **fields).objective.targets[0].power
    return power and power.function


@pytest.mark.parametrize(
    ("sign", "training"), [(1, {}), (-1, {"validation": 0, "epochs": 30})], ids=["tuned", "plain"]
)
def test_a_skewed_target_is_answered_well_at_every_size(sign, training):
    model = trained(table(*skewed(800, 0, sign)), target="y", training=training)
    x, y = skewed(2000, 1, sign)

    answers = np.array(predict_rows(model, x.tolist()).predictions)

    assert (sign * answers > 0).all()
    assert np.mean(np.abs(np.log2(answers / y)) > 1) < 0.05
    assert answers.sum() == pytest.approx(y.sum(), rel=0.07)
    assert np.std(answers - y) < 1.15 * np.std(sign * np.exp(x + 0.3**2 / 2) - y)


def test_totals_are_unbiased_where_noise_makes_most_of_the_skew():
    generator = np.random.default_rng(0)
    x = generator.uniform(0, 3, 1000)
    y = np.exp(x + generator.normal(size=1000))  # its mean is 1.65 times its median

    model = trained(table(x, y), target="y", training={"epochs": 10, "members": 5})

    assert sum(predict_rows(model, x.tolist()).predictions) == pytest.approx(y.sum(), rel=0.05)


def test_the_scale_follows_the_errors_and_not_the_skew_alone():
    x, y = skewed(600, 0)
    generator = np.random.default_rng(1)
    sizes, noise = generator.lognormal(0, 1, 600), generator.uniform(0, 50, 600)

    assert power_of(x, y) == "log"
    assert power_of(sizes, 100 * sizes + noise) is None
    assert power_of(x, 100 + 30 * x + noise) is None
    assert power_of(x, y, training={"loss": "mae"}) is None
    assert power_of(x, y, training={"transform_target": False}) is None


def test_any_network_keeps_the_sign_until_it_goes_on_with_the_other():
    x = np.linspace(0, 5, 60)
    training = {"optimizer": {"learning_rate": 0.05}, "epochs": 40, "validation": 0}
    model = trained(table(x, 2 * x), target="y", network=dense(), training=training)
    assert predict_rows(model, [-3]).predictions == [0]

    later = trained(table(x - 3, 2 * x - 6), base=model, from_model="model")
    assert predict_rows(later, [-3]).predictions[0] < -4

    base = trained(table(*skewed(100, 0)), target="y", training={"epochs": 1})
    with refused("unfit_target", "one sign"):
        plan(table(x, x - 1), base=base, from_model="base")


def test_one_wild_target_is_named_and_left_out():
    generator = np.random.default_rng(0)
    x = generator.uniform(0, 10, 300)
    y = 100 + 30 * x + generator.normal(0, 5, 300)
    y[41] = 99_999_999

    model = trained(table(x, y), target="y", training={"members": 1})

    assert predict_rows(model, [1, 5, 9]).predictions == pytest.approx([130, 250, 370], rel=0.05)
    assert codes(model.file.warnings) == ["target_outlier"]
    assert "row 42 " in model.file.warnings[0].detail
    assert (
        len(plan(table(x, y), target="y", training={"drop_outliers": False}).rows.training) == 300
    )


def test_a_heavy_tail_has_no_outliers():
    generator = np.random.default_rng(0)
    tails = [generator.pareto(1, 300) for _ in range(10)]
    tails += [generator.lognormal(0, 2.5, 300) * (generator.random(300) < 0.3) for _ in range(10)]

    for y in tails:
        planned = plan(table(generator.random(300), y), target="y", network=dense())
        assert planned.warnings == []


@pytest.mark.parametrize(
    ("usual", "rare"), [("retail", "wholesale"), (False, True), (1, -40)], ids=str
)
def test_large_targets_that_a_feature_explains_are_kept(usual, rare):
    generator = np.random.default_rng(0)
    x, y = generator.random(1000), generator.normal(50, 5, 1000)
    y[:6] *= 1000
    y[[41, 77]] = 1e12

    def left_out(kinds):
        rows = [row | {"kind": kind} for row, kind in zip(table(x, y), kinds, strict=True)]
        planned = plan(rows, target="y", network=dense(), training={"validation": 0})
        return sorted({*range(1000)} - {*planned.rows.training.indices.tolist()})

    assert left_out([rare] * 6 + [usual] * 994) == [41, 77]
    assert left_out([usual] * 994 + [rare] * 6) == [*range(6), 41, 77]
