import numpy as np

from epochal.features.origins import places_of_columns
from tests.tabular import plan


def test_moving_a_columns_numbers_is_the_same_as_encoding_it_moved():
    random = np.random.default_rng(0)
    rows = [
        {
            "plain": random.normal(),
            "colour": str(random.choice(["red", "green", "blue"])),
            "gappy": random.normal() if at % 5 else None,
            "pair": random.integers(2).item(),
            "day": f"2024-{1 + at % 12:02}-{1 + at % 28:02}",
            "trace": random.normal(size=2 + at % 4).tolist(),
            "y": random.normal(),
        }
        for at in range(600)
    ]
    job = plan(rows, target="y", bins=8)
    preprocessing, columns = job.preprocessing, job.rows.training.columns
    order, places = random.permutation(600), places_of_columns(preprocessing)
    usual = preprocessing.encode(columns).inputs

    assert places.keys() == rows[0].keys() - {"y"}
    for column, inputs in places.items():
        expected = preprocessing.encode({**columns, column: columns[column].take(order)}).inputs
        moved = {name: values.copy() for name, values in usual.items()}
        for name, at in inputs.items():
            moved[name][:, at] = usual[name][:, at][order]
        np.testing.assert_equal(moved, dict(expected))
