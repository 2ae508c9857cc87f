import csv
import io
import json
import random
import zipfile
from datetime import UTC, date, datetime

import numpy as np
import openpyxl
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from epochal.app.http.statuses import status_of
from epochal.limits import Limits
from epochal.problems import Problem
from tests.tabular import codes, npz, read, refused

HEADER = ["day", "zip", "city", "price", "sold"]
ROWS = [
    [date(2024, 1, 15), "01234", "Zürich", 1234.5, True],
    [date(2024, 2, 3), "10001", "São Paulo", -7.75, False],
    [date(2024, 3, 25), "10001", "New York", None, True],
    [date(2024, 11, 4), "02134", "Zürich", 12.0, False],
]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
CLEAN = """day,zip,city,price,sold
2024-01-15,01234,Zürich,1234.5,true
2024-02-03,10001,São Paulo,-7.75,false
2024-03-25,10001,New York,,true
2024-11-04,02134,Zürich,12,false
"""
GERMAN = """day;zip;city;price;sold
15.01.2024;01234;Zürich;1.234,50 €;WAHR
03.02.2024;10001;São Paulo;-7,75 €;FALSCH
25.03.2024;10001;New York;#N/A;WAHR
04.11.2024;02134;Zürich;12,00 €;FALSCH
"""
AMERICAN = """day,zip,city,price,sold
1/15/24,01234,Zürich,"$1,234.50",Yes
2/3/24,10001,São Paulo,($7.75),No
3/25/24,10001,New York,n/a,yes
11/4/24,02134,Zürich,$12.00,NO
"""


def seconds(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


def cells(column):
    if column.type in ("category", "text"):
        indices, labels = column.labels()
        return [labels[index] for index in indices]
    return [None if np.isnan(value) else value for value in column.values.tolist()]


def contents(table):
    return {name: (column.type, cells(column)) for name, column in table.columns.items()}


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


def parquet(frame):
    file = io.BytesIO()
    frame.write_parquet(file)
    return file.getvalue()


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.encode("utf-16"),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "sep line": "sep=|\n" + CLEAN.replace(",", "|"),
    "title": "Sales, all shops\nExported,today\n\n" + CLEAN,
    "padded title": "Sales,,,,\n,,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("false\n", "false\n\n,,,,\n  \n"),
    "stray delimiters": CLEAN.replace("e\n", "e,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",Zürich", ', "Zürich"'),
    "totals": CLEAN + "Total,,,1238.75,\n",
    "units": CLEAN.replace("sold\n", "sold\n,,,EUR,\n"),
    "german": GERMAN,
    "american": AMERICAN,
    "json": json.dumps(RECORDS, default=str),
    "wrapped json": json.dumps({"count": 4, "data": RECORDS}, default=str),
    "json with NaN": json.dumps(RECORDS, default=str).replace("null", "NaN"),
    "json lines": "\n".join(json.dumps(record, default=str) for record in RECORDS),
    "xlsx": workbook(sales=[["Sales"], [], HEADER, *ROWS[:2], [], *ROWS[2:]]),
    "parquet": parquet(pl.DataFrame(RECORDS)),
    "npz": npz(
        day=np.array([row[0] for row in ROWS], "datetime64[D]"),
        **{name: [record[name] for record in RECORDS] for name in ("zip", "city", "sold")},
        price=[1234.5, -7.75, np.nan, 12],
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_reads_the_same(form):
    assert contents(read(FORMS[form])) == {
        "day": ("datetime", [seconds(*row[0].timetuple()[:3]) for row in ROWS]),
        "zip": ("category", ["01234", "10001", "10001", "02134"]),
        "city": ("category", ["Zürich", "São Paulo", "New York", "Zürich"]),
        "price": ("number", [1234.5, -7.75, None, 12]),
        "sold": ("boolean", [1, 0, 1, 0]),
    }


def test_utf_8_is_never_taken_for_windows_1252_however_odd_its_text():
    heights = [-5, 2.919, 0.865]
    lines = [f"{height:.4f},€".replace("-", "\N{MINUS SIGN}") for height in heights]
    assert contents(read("\n".join(["height,unit", *lines]).encode())) == {
        "height": ("number", heights),
        "unit": ("category", ["€"] * 3),
    }


def test_text_in_another_encoding_needs_its_name():
    data = "名前,点\n田中、太郎,1\n鈴木、花子,2\n".encode("shift_jis")
    with refused("unreadable_file", "Windows-1252", field="encoding"):
        read(data)
    assert list(contents(read(data, encoding="shift_jis"))) == ["名前", "点"]


def test_summary_says_how_the_file_was_read():
    summary = read(("Umsatz\n" + GERMAN).encode("cp1252")).describe()
    reading = {"format": "csv", "encoding": "cp1252", "delimiter": ";", "decimal": ","}
    assert summary.reading.model_dump(exclude_none=True) == reading | {"skipped_rows": 1}
    day, _, city, price, _ = summary.columns
    assert (day.date_format, day.min, day.max) == ("%d.%m.%Y", "2024-01-15", "2024-11-04")
    assert (city.distinct, city.top[0].label, city.top[0].rows) == (3, "Zürich", 2)
    assert (price.missing, price.min, price.max, price.unit) == (1, -7.75, 1234.5, "€")


def test_ambiguous_dates_are_refused_until_an_option_or_another_column_settles_them():
    with refused("ambiguous_date", "%m/%d/%Y", field="date_format", row=2, column="a"):
        read("a,b\n01/01/2024,1\n01/02/2024,2\n")
    by_option = read("a,b\n01/02/2024,1\n", date_format="%d/%m/%Y")
    by_neighbour = read("a,b\n01/02/2024,01/31/2024\n")
    assert cells(by_option.columns["a"]) == [seconds(2024, 2, 1)]
    assert cells(by_neighbour.columns["a"]) == [seconds(2024, 1, 2)]


def test_ambiguous_numbers_are_refused_until_an_option_or_another_column_settles_them():
    with refused("ambiguous_number", "1.234", field="decimal", row=2, column="a"):
        read("a;b\n5;x\n1.234;y\n")
    assert cells(read("a;b\n1.234;x\n", decimal=",").columns["a"]) == [1234]
    assert cells(read("a;b\n1.234;0.5\n").columns["a"]) == [1.234]
    assert cells(read('a,b\n"1,234","0,5"\n').columns["a"]) == [1.234]
    assert cells(read("a\tb\n1.234\t0,5\n").columns["a"]) == [1234]
    assert cells(read('a,b\n1.234,"1,234"\n').columns["a"]) == [1.234]


def test_a_lone_column_may_have_commas_in_its_values():
    assert cells(read("a\n1,5\n2,25\n").columns["a"]) == [1.5, 2.25]


def test_a_stray_quote_swallows_no_rows():
    table = read('a\tb\nx\t"one\ny\tsay "two" now\nz\tthree\n')
    assert cells(table.columns["b"]) == ['"one', 'say "two" now', "three"]
    assert cells(read('a,b\n5" pipe,1\n6" pipe,2\n').columns["a"]) == ['5" pipe', '6" pipe']
    with refused("unreadable_file", "line 2"):
        read('a,b\nx,"one\ny,say "two" now\n')


def test_a_title_is_skipped_above_sparse_rows():
    assert list(read("Title\na,b,c\n1,,\n2,,\n3,,\n").columns) == ["a", "b", "c"]


def test_real_numbers_among_text_are_not_read_as_text():
    table = read(workbook(one=[["a", "b"], [1.234, 1], ["2,5", 1], ["3,25", 1]]))
    assert cells(table.columns["a"]) == [1.234, 2.5, 3.25]


def test_times_and_zones_are_read():
    text = "2024-03-01T12:30:15Z\n2024-03-01 14:30:15+02:00\n2024-03-01 12:30:15 PM\n"
    column = read("at\n" + text).columns["at"]
    assert cells(column) == [seconds(2024, 3, 1, hour, 30, 15) for hour in (12, 14, 12)]
    np.testing.assert_equal(column.offsets, [0, 7200, np.nan])
    own = read("at,b\n2024|03|01 12h30,1\n", date_format="%Y|%m|%d %Hh%M")
    assert cells(own.columns["at"]) == [seconds(2024, 3, 1, 12, 30)]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["0", "1", "2", "3+"] * 10, "category"),
        (["12A", "13A", "14A"], "category"),
        (["12 kg", "13 lb", "14 kg", "15 lb"], "category"),
        (["12 kg", "13 kg", "14 kg"], "number"),
        (["1.2.3", "1.2.4", "2.0.1"], "category"),
        (["12345678901234567890", "12345678901234567891"], "category"),
        (["M", "F"], "category"),
        (["0", "1"], "number"),
        ([f"this is message number {at}" for at in range(30)], "text"),
    ],
)
def test_types_are_guessed_from_the_cells(values, expected):
    assert read("\n".join(["a", *values])).columns["a"].type == expected


def test_a_slip_among_numbers_is_reported_and_counts_as_missing():
    table = read("a\n" + "".join(f"{at}.5\n" for at in range(30)) + "about 3\n")
    assert cells(table.columns["a"])[-2:] == [29.5, None]
    (warning,) = table.summary.warnings
    assert "Row 31" in warning.detail


@pytest.mark.parametrize(
    ("labels", "distinct"),
    [
        (["Dog", "dog ", "DOG.", "cat", "NA", ""], 2),
        (["EU", "AS", "NA"], 3),
        (["None", "Insomnia"], 2),
        (list("abcdeABCDE"), 10),
        (["AA", "Aa", "aa"], 3),
    ],
)
def test_spellings_are_merged_only_where_they_mean_the_same(labels, distinct):
    assert read("\n".join(["a", *labels])).summary.columns[0].distinct == distinct


def test_a_file_without_a_header_keeps_its_first_row():
    table = read("5.1,3.5,1.4,a\n4.9,3.0,1.4,b\n")
    assert (table.rows, codes(table.summary.warnings)) == (2, ["no_header"])
    assert list(read("name,2019,2020\na,5,3\n").columns) == ["name", "2019", "2020"]
    assert list(read(",x\n0,5\n1,3\n").columns) == ["column_1", "x"]


@pytest.mark.parametrize(
    ("data", "code", "places"),
    [
        ("a,b,c\n1,2,3\n\n4,5\n6,7,8\n", "ragged_row", {"row": 2}),
        ("a,b\n1,2\n3,4,5\n6,7\n", "ragged_row", {"row": 2}),
        ("a,b\n1,2,3,4\n5,6\n6,7\n", "ragged_row", {"row": 1}),
        ("a,b,c\n1,2,\n1,5,2,\n3,4,5\n", "ragged_row", {"row": 2}),
        ('a,b\n1,"2\n3,4\n', "unreadable_file", {}),
        ("a,b\n24-01-31,1\n", "ambiguous_date", {"row": 1}),
        ("a,b\n", "no_rows", {}),
        ("", "no_rows", {}),
        ("[]", "no_rows", {}),
        ('[{"a": 1},', "unreadable_file", {}),
        ('{"a": 1}\n{"a": }\n', "unreadable_file", {}),
        ('[{"a": 1}, 2]', "invalid_row", {"row": 2}),
        ('[{"a": [1]}, {"a": 2}]', "unreadable_value", {"row": 2, "column": "a"}),
        ('[{"a": [[1]]}, {"a": [[1, 2]]}]', "unreadable_value", {"row": 2, "column": "a"}),
        ('[{"a": {"b": 1}}, {"a": {"b": "x"}}]', "unreadable_value", {"row": 2, "column": "a"}),
        (npz(a=[1, 2], b=[1]), "ragged_columns", {"column": "b"}),
        (npz(a=[[1, 2], [np.inf, 1]]), "unreadable_value", {"row": 2}),
        (npz(a=np.array([{}, {}])), "unreadable_file", {}),  # a pickle
        (b"\x1f\x8b\x08\x00", "unsupported_format", {}),
    ],
)
def test_bad_files_are_refused_with_the_place_at_fault(data, code, places):
    with refused(code, **places):
        read(data)


@pytest.mark.parametrize(
    "option", [{"encoding": "klingon"}, {"encoding": "ascii"}, {"date_format": "%Q"}]
)
def test_bad_options_are_named(option):
    with refused("invalid_option", field=next(iter(option))):
        read(CLEAN, **option)


def test_the_largest_sheet_is_read_unless_one_is_named():
    data = workbook(notes=[["a"], [1]], sales=[HEADER, *ROWS])
    assert (read(data).rows, codes(read(data).summary.warnings)) == (4, ["sheet_chosen"])
    assert read(data, sheet="notes").rows == 1
    with refused("invalid_option", "'sales'", field="sheet"):
        read(data, sheet="sale")


def test_arrays_sequences_and_keys_keep_their_form():
    rows = [
        {"fixed": [1, 2], "steps": [[1, 2]], "keyed": {"z": 1}, "home": {"city": "Oslo"}},
        {"fixed": None, "steps": [[3, 4], [5, 6]], "keyed": {"a": 2, "z": 3}, "home": None},
    ]
    table = read(rows)
    fixed, steps, keyed, city = table.summary.columns
    assert (fixed.shape, fixed.missing, steps.shape) == ([2], 1, [None, 2])
    assert table.columns["steps"].take(np.array([1, 0])).values.tolist() == [[3, 4], [5, 6], [1, 2]]
    assert (keyed.keys, table.columns["keyed"].values.tolist()) == (["z", "a"], [[1, 0], [3, 2]])
    assert (city.name, city.missing) == ("home.city", 1)
    lists = read(parquet(pl.DataFrame({"a": [[1.0], [], [2.0, 3.0]]}))).columns["a"]
    assert (lists.values.tolist(), lists.lengths.tolist()) == ([1, 2, 3], [1, 0, 2])


def test_images_are_stored_a_byte_a_pixel():
    images = np.random.default_rng(0).integers(0, 256, (500, 28, 28), np.uint8)
    table = read(npz(image=images))
    assert np.array_equal(table.columns["image"].values, images)
    assert len(table.to_bytes()) < images.size + 1000


def test_input_past_a_limit_is_refused():
    with refused("limit_exceeded", "EPOCHAL_MAX_COLUMNS"):
        read(CLEAN, limits=Limits(max_columns=4))
    bomb = io.BytesIO()
    with zipfile.ZipFile(bomb, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", bytes(10**6))
    with refused("limit_exceeded", "EPOCHAL_MAX_UNPACKED_BYTES"):
        read(bomb.getvalue(), limits=Limits(max_unpacked_bytes=10**5))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.text('xy,;"\n |', max_size=6).map(lambda text: f"w{text}w"), min_size=1))
def test_text_written_by_the_csv_module_comes_back(labels):
    file = io.StringIO()
    csv.writer(file).writerows([["a", "b"], *([label, 1] for label in labels)])
    assert cells(read(file.getvalue()).columns["a"]) == labels


@pytest.mark.parametrize("form", ["american", "german", "json", "xlsx", "parquet", "npz"])
def test_damaged_files_are_read_or_refused_and_never_crash(form):
    generator = random.Random(0)
    whole = FORMS[form].encode() if isinstance(FORMS[form], str) else FORMS[form]
    outcomes = set()
    for _ in range(40):
        at = generator.randrange(len(whole))
        patch = generator.choice([b"", b'"', b"\n", b",", generator.randbytes(1)])
        try:
            outcomes.add(read(whole[:at] + patch + whole[at + generator.randrange(3) :]).rows > 0)
        except Problem as problem:
            outcomes.add(status_of(problem))
    assert 422 in outcomes
    assert outcomes <= {True, 413, 422}
