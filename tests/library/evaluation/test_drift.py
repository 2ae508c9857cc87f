"""A changed column is flagged, and chance alone flags none."""

import numpy as np
import pytest
from scipy.stats import chi2, chi2_contingency

from epochal.evaluation.drift import FALSE_ALARMS, drift_of_rows, drift_of_table
from epochal.model.document import TrainedModel
from tests.tabular import LIMITS, dense, read, refused, trained

WORDS = ["late", "again", "parcel", "never", "came", "thanks", "quick", "broken", "refund"]


def orders(rows, seed, first_day="2024-01-01"):
    random = np.random.default_rng(seed)
    return [
        {
            "amount": random.lognormal(3, 1),
            "refund": 0.0 if random.random() < 0.6 else random.lognormal(),
            "town": f"town {random.zipf(1.5)}",
            "gift": bool(random.random() < 0.3),
            "day": str(np.datetime64(first_day) + np.timedelta64(random.integers(300), "D")),
            "note": " ".join(random.choice(WORDS, random.integers(5, 12))),
            "sizes": random.normal(5, 1, random.integers(1, 4)).tolist(),
            "basket": {f"item {random.integers(4)}": random.lognormal(0, 0.3)},
            "y": random.normal(),
        }
        for _ in range(rows)
    ]


@pytest.fixture(scope="module")
def model():
    training = {"epochs": 1, "validation": 0}
    return trained(orders(1000, 0), target="y", network=dense(), training=training)


def flagged(model, rows):
    drift = drift_of_rows(model.file, rows, LIMITS)
    assert drift == drift_of_table(model.file, read(rows))
    assert drift.rows == len(rows)
    return [column.column for column in drift.columns if column.drifted]


@pytest.mark.parametrize("rows", [1, 5, 30, 200, 2000])
def test_later_rows_of_the_same_kind_raise_no_alarm(model, rows):
    assert flagged(model, orders(rows, rows, first_day="2026-01-01")) == []


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("amount", lambda amount: amount / 2),
        ("refund", lambda refund: refund / 4),
        ("town", lambda town: town.replace("town 1", "city 1")),
        ("gift", lambda _: False),
        ("day", lambda _: None),
        ("note", lambda note: note[:30]),
        ("note", lambda _: None),
        ("note", lambda _: 7),
        ("sizes", lambda sizes: [size / 2 for size in sizes]),
        ("basket", lambda basket: {item: count / 2 for item, count in basket.items()}),
    ],
)
def test_a_changed_column_is_flagged_alone(model, column, change):
    rows = [row | {column: change(row[column])} for row in orders(500, 1)]

    assert flagged(model, rows) == [column]


def test_the_score_is_the_stability_index_less_what_chance_explains():
    def rows(*counts):
        labels = np.repeat(["a", "b", "c"], counts)
        return [{"x": label, "y": at / 7} for at, label in enumerate(labels.tolist())]

    table = np.array([[500, 300, 200], [200, 300, 300]])
    model = trained(
        rows(*table[0]), target="y", network=dense(), training={"epochs": 1, "validation": 0}
    )

    (column,) = drift_of_rows(model.file, rows(*table[1]), LIMITS).columns

    then, now = table / table.sum(axis=1, keepdims=True)
    index = ((now - then) * np.log(now / then)).sum()
    evidence = chi2_contingency(table, lambda_="log-likelihood").statistic
    assert column.score == pytest.approx(index * (1 - chi2.isf(FALSE_ALARMS, 2) / evidence), 0.01)
    assert column.detail == "'a': 50% of the training rows, 25% of these"


def test_a_model_without_a_profile_or_with_a_wrong_one_says_so(model):
    with refused("no_drift_profile", "Train it again"):
        flagged(model.with_fields(profile=None), orders(5, 1))
    partial = model.file.profile.model_copy(update={"columns": model.file.profile.columns[1:]})
    with refused("damaged_model", field="profile"):
        TrainedModel.from_json(model.with_fields(profile=partial).to_json(), LIMITS)


@pytest.mark.parametrize("kinds", [4, 600, 5000])
def test_new_tags_are_flagged_and_rare_ones_are_not(kinds):
    random = np.random.default_rng(0)

    def tagged(prefix):
        lists = random.integers(kinds, size=(1000, 3))
        return [{"t": [f"{prefix}{n}" for n in row], "y": random.normal()} for row in lists]

    model = trained(tagged("a"), target="y", network=dense(), training={"epochs": 1})

    assert flagged(model, tagged("a")) == []
    assert flagged(model, tagged("b")) == ["t"]
