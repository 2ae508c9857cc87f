"""In prediction the model decides how a cell is read, and never the rows beside it."""

import random
from datetime import UTC, datetime

import numpy as np
import pytest

from epochal.formats.javascript import module
from epochal.inference.rows import RowReader
from epochal.pipeline import ROW_HINTS, predict_rows
from tests.library.tables.test_reading import workbook
from tests.tabular import LIMITS, codes, dense, predict_file, read, refused, trained

HEADER = "day;born;at;price;rent;start;flag;score;age;rate;y\n"
TRAINING = HEADER + "".join(
    f"{at % 28 + 1:02}/{at % 12 + 1:02}/2023;13.03.{40 + at};2024-07-10T{at % 24:02}:00:00-04:00;"
    f"{at},{at * 17:03}.50;{at}.{at * 13:03},25 €;{at % 24}:01;{at % 2};"
    f"{'unknown' if at % 6 == 0 else at / 7};{-999 if at % 9 == 0 else at};"
    f"{at}.3{' p' * (at % 4 == 0)};{at * 1.5}\n"
    for at in range(1, 50)
)


def time(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


# For each column: cells, and what each means.
CELLS = {
    "day": {
        "02/11/2023": time(2023, 11, 2),
        "2023-12-25": time(2023, 12, 25),
        "45000": time(2023, 3, 15),
        1698883200000: time(2023, 11, 2),
    },
    "born": {"01.02.45": time(1945, 2, 1), "1988-01-01": time(1988, 1, 1)},
    "at": {
        "2024-07-10T10:00:00": time(2024, 7, 10, 10),
        "2024-07-10T10:00:00-04:00": time(2024, 7, 10, 10),
        "2024-07-10T14:00:00Z": time(2024, 7, 10, 10),
    },
    "price": {"1,250": 1250, "1.250": 1.25, 7.5: 7.5},
    "rent": {"1.250": 1250, "1,250 €": 1.25, "450,-": 450, 1.125: 1.125},
    "start": {"02:01": 7260, "10:01 PM": 79260, 60: 60},
    "flag": {True: 1, "no": 0, 0.0: 0},
    "score": {"unknown": np.nan, "3.5": 3.5, None: np.nan},
    "age": {-999: np.nan, "-999": np.nan, 30: 30},
    "rate": {"12.3 p": 12.3, "4.5": 4.5},
}
ROW = {name: next(iter(cells)) for name, cells in CELLS.items()} | {"score": 1}


@pytest.fixture(scope="module")
def model():
    table = read(TRAINING, missing=["-999"])
    return trained(
        table, target="y", features=list(CELLS), network=dense(4), training={"epochs": 2}
    )


def random_rows(chance, count):
    return [
        {name: chance.choice(list(cells)) for name, cells in CELLS.items()} for _ in range(count)
    ]


@pytest.mark.parametrize("seed", range(20))
def test_a_cell_means_the_same_beside_any_rows_in_any_order(model, seed):
    chance = random.Random(seed)
    rows = random_rows(chance, chance.choice([1, 2, 5, 150]))

    columns = RowReader(model.file.input_schema).read(rows, ROW_HINTS, LIMITS, [])

    for name, meanings in CELLS.items():
        np.testing.assert_equal(columns[name].values, [meanings[row[name]] for row in rows], name)


def test_a_file_and_the_javascript_export_answer_as_rows_do(model, node):
    rows = random_rows(random.Random(0), 30)
    expected = predict_rows(model, rows).predictions
    written = [row | {"rent": "1.250"} for row in rows]
    lines = [
        ";".join("" if cell is None else str(cell) for cell in row.values()) for row in written
    ]

    from_file = predict_file(model, "\n".join([";".join(CELLS), *lines]))
    exported = node.call(module.write(model, "m"), rows)

    assert from_file.predictions == predict_rows(model, written).predictions
    assert exported["predictions"] == pytest.approx(expected, rel=1e-4)


def test_a_cell_that_does_not_fit_is_refused_by_row_and_column(model):
    for name, cell in {"day": "12/25/2023", "score": "pending", "price": "true"}.items():
        with refused("unreadable_value", cell, row=2, column=name):
            predict_rows(model, [ROW, ROW | {name: cell}])


def test_another_decimal_mark_beside_a_cell_changes_nothing_and_is_told(model):
    alone, beside = predict_rows(model, [ROW]), predict_rows(model, [ROW, ROW | {"price": "999,5"}])

    assert beside.predictions[0] == pytest.approx(alone.predictions[0])
    assert "mixed_notation" in codes(beside.warnings)


def test_the_training_file_can_be_predicted_for(model):
    answer = predict_file(model, TRAINING)

    assert (len(answer), codes(answer.warnings)) == (49, ["unreadable_values"])


def test_one_column_never_feeds_two():
    rows = [{"X": at % 3, "x": at % 5, "y": at / 2} for at in range(20)]
    model = trained(rows, target="y", training={"epochs": 1})

    with refused("missing_column", column="x"):
        predict_file(model, "X,other\n1,2\n")


def model_of(names, labels=None):
    rows = [
        dict.fromkeys(names, labels[at % 2] if labels else at * 1.5) | {"y": at / 2}
        for at in range(20)
    ]
    return trained(rows, target="y", training={"epochs": 1})


def page(lines, form):
    if form == "csv":
        return "\n".join(lines) + "\n"
    return workbook(sheet=[[cell or None for cell in line.split(",")] for line in lines])


@pytest.mark.parametrize("form", ["csv", "xlsx"])
@pytest.mark.parametrize(
    ("header", "labels", "lines"),
    [
        ("p", None, ["500", "500", "500", "500", "2000"]),
        ("a,b", None, ["1,2", "2,4", "3,6", "6,12"]),
        ("a,b", ["EMEA", "APAC"], ["EMEA,APAC", "", "APAC,"]),
        ("a,b", ["Total", "part"], ["part,part", "part,part", "Total,part"]),
        ("a,b", ["unknown", "7"], ["unknown,unknown", "7,7", "7,7"]),
        ("2019,2020", None, ["2018,2021", "2019,2020", "2020,2019"]),
        ("7,3.5,2", None, ["6,3.5,1", "8,2.5,3"]),
        ("smoker,member,insured", ["smoker", "no"], ["smoker,no,insured", "no,member,insured"]),
    ],
)
def test_each_row_under_the_models_header_is_answered_as_it_is_alone(header, labels, lines, form):
    names = header.split(",")
    model = model_of(names, labels)
    cells = [[cell or None for cell in line.split(",")] for line in lines if line]
    alone = [predict_rows(model, [dict(zip(names, row, strict=True))]) for row in cells]

    for title in ([], [names[0], ""]) if len(names) > 1 else ([],):
        answer = predict_file(model, page([*title, header, *lines], form))

        assert answer.predictions == pytest.approx([each.predictions[0] for each in alone])


def test_a_row_of_words_among_numbers_is_refused_and_not_dropped():
    with refused("unreadable_value", "'kg'", row=1, column="a"):
        predict_file(model_of("ab"), "a,b\nkg,cm\n1,2\n3,4\n")


def test_a_model_of_a_file_without_a_header_expects_none():
    rows = "".join(f"{at * 7 % 5}.5,{at % 4}.25,{at}.5\n" for at in range(20))
    model = trained(rows, target="column_3", training={"epochs": 1})

    assert len(predict_file(model, "1,2\n0.5,0.25\n")) == 2
    assert len(predict_file(model, "1,\n2,\n3,\n")) == 3
