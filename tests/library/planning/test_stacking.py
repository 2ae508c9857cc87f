"""Several tables are read as the one file that holds all their rows would be."""

import polars as pl
import pytest

import epochal
from epochal.planning.stacking import stack
from epochal.spec.job import JobSpec
from epochal.tables.listing import list_rows
from tests.tabular import LIMITS, dense, pets, plan, read, refused


def stacked(*parts, **fields):
    tables = {name: read(part) for name, part in zip("ABC", parts, strict=False)}
    return stack(tables, JobSpec(dataset="id", **fields), LIMITS)


def values(table):
    return [row["values"] for row in list_rows(table, 0, 1000)[0]]


def amounts(start):
    return "x,y\n" + "".join(f"{start + at}.5,{at}\n" for at in range(30))


def test_each_table_keeps_its_own_notation_and_order():
    table = stacked(
        "day,price,town,ok,note\n2024-01-13,1.5,Ulm,yes,\n2024-01-14,2.25,N/A,no,\n",
        "Town;ok;Price;day;note\nBonn;true;1.234,5;13.02.2024;late\nUlm;;3,5;01.03.2024;\n",
    )

    whole = read(
        "day,price,town,ok,note\n2024-01-13,1.5,Ulm,yes,\n2024-01-14,2.25,,no,\n"
        "2024-02-13,1234.5,Bonn,yes,late\n2024-03-01,3.5,Ulm,,\n"
    )
    assert values(table) == values(whole)
    assert [c.type for c in table.summary.columns] == [c.type for c in whole.summary.columns]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([{"x": [1, 2]}, {"x": [3, 4]}], [{"x": [5, 6, 7]}, {"x": None}]),
        ([{"x": [1, 2]}], [{"x": [3, 4]}]),
        ([{"x": {"a": 1}}, {"x": {"b": 2}}], [{"x": {"c": 3, "a": 4}}]),
        ([{"x": None}], [{"x": {"a": 1}}, {"x": {"b": 2}}]),
        ([{"x": 1}, {"x": 2}], [{"x": "3+"}, {"x": "none yet"}]),
    ],
    ids=["sequences", "vectors", "keys", "empty keys", "codes"],
)
def test_rows_read_as_they_would_together(first, second):
    assert repr(values(stacked(first, second))) == repr(values(read(first + second)))


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ("y,z\n1,2\n3,4\n", "is in A, and not in B"),
        ("x,y\n" + "red,1\ngreen,2\n" * 30 + "blue,3\n" * 30, "number in A and category in B"),
        ([{"x": [1, 2], "y": 1}], "number in A and array in B"),
    ],
)
def test_a_column_that_differs_is_refused_unless_ignored(second, cause):
    with refused("mismatched_datasets", cause, column="x"):
        stacked(amounts(0), second)

    assert stacked(amounts(0), second, ignore=["x", "z"]).rows > 30


def test_row_numbers_that_start_again_are_no_feature():
    part = ",x,y\n" + "".join(f"{at},{at % 7}.5,{at % 5}.5\n" for at in range(30))

    assert plan(stacked(part, part), target="y").spec.features == ["x"]
    listed = stacked(part, part, features=["column_1"])
    assert values(listed)[30]["column_1"] == 0


def test_units_are_not_mixed():
    with refused("mismatched_datasets", "'kg' in A and 'lb' in B"):
        stacked("x,y\n1 kg,1\n2 kg,2\n", "x,y\n1 lb,1\n2 lb,2\n")


@pytest.mark.filterwarnings("ignore::epochal.EpochalWarning")
def test_a_list_of_frames_trains_the_model_that_their_rows_do():
    rows, job = pets(), {"target": "kind", "network": dense(), "training": {"epochs": 2}}

    parts = epochal.fit([pl.DataFrame(rows[:50]), pl.DataFrame(rows[50:])], **job, metadata=[1])

    assert parts.metrics == epochal.fit(pl.DataFrame(rows), **job).metrics
    assert parts.metadata == [1]
