"""Files as people save them are read as they were meant, and what is left out is named."""

import datetime
import decimal
import io
import random

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from epochal.tables.listing import list_rows
from epochal.tables.measurements import LARGE_ROWS
from tests.library.tables.test_reading import cells, seconds, workbook
from tests.tabular import codes, plan, read, refused

RANDOM = random.Random(0)
AMOUNTS = [round(RANDOM.uniform(10, 900), 2) for _ in range(40)]
SHOPS = [[f"R{at // 10}", f"S{at % 10}", 2 + at * 7 % 9, AMOUNTS[at]] for at in range(40)]
HEADER = ["region", "shop", "staff", "sales"]


def csv(*rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def column_of(values, **options):
    return read(
        csv(["a", "b"], *([value, "x"] for value in values), separator=";"), **options
    ).columns["a"]


def total(label, rows, shop=""):
    return [label, shop, sum(row[2] for row in rows), round(sum(row[3] for row in rows), 2)]


def details(table):
    return " ".join(warning.detail for warning in table.summary.warnings)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["450,- €", "1.350,-", "€ 100,-", "-7,- €", "2,50 €"], [450, 1350, 100, -7, 2.5]),
        (["$ 1,234.50", "$ (7.75)", "$(2.00)", "$-", "$   -"], [1234.5, -7.75, -2, 0, 0]),
        (["12,50 €", "-   €", "-3,00 €"], [12.5, 0, -3]),
        (["CHF 6'841.90", "CHF -12.50", "7.00 CHF"], [6841.9, -12.5, 7]),
        (["SKU 123", "SKU 456"], ["SKU 123", "SKU 456"]),
        (["900", "917", "1.002", "1.903"], [900, 917, 1002, 1903]),
        (["02:01", "2:01 PM", "0:00:30", "1 day, 0:00:01"], [7260, 50460, 30, 86401]),
        (["PT5M", "P1DT2H", "PT0.5S"], [300, 93600, 0.5]),
    ],
)
def test_quantities(written, meant):
    assert cells(column_of(written)) == meant


@pytest.mark.parametrize(
    "months",
    [
        ["01.2019", "10.2019"],
        ["Jan-19", "Oct-19"],
        ["01/2019", "10/2019"],
        ["2019-Q1", "Q4 2019"],
        ["2019M01", "2019M10"],
    ],
)
def test_months_and_quarters_are_dates(months):
    assert cells(column_of(months)) == [seconds(2019, 1, 1), seconds(2019, 10, 1)]


def test_two_digit_years_stay_together_and_the_guess_is_told():
    table = read(csv(["born"], *([f"13/03/{year}"] for year in range(40, 95))))

    (column,) = table.summary.columns
    assert (column.min, column.max) == ("1940-03-13", "1994-03-13")
    assert codes(table.summary.warnings) == ["century_guessed"]


@pytest.mark.parametrize("marker", ["unknown", ":", "..", "k.A."])
def test_a_repeated_word_among_varied_numbers_is_a_gap(marker):
    values = [marker if at % 3 == 0 else amount for at, amount in enumerate(AMOUNTS)]

    assert cells(column_of(values)) == [None if value == marker else value for value in values]


def test_declared_numbers_lose_words_but_never_digits():
    def as_numbers(odd):
        rows = [[[1, 2, odd][at % 3], at] for at in range(30)]
        return plan(csv(["a", "y"], *rows), target="y", columns={"a": "number"})

    assert "unreadable_values" in codes(as_numbers("unknown").warnings)
    with refused("unreadable_value", "'3+'", row=3):
        as_numbers("3+")


@pytest.mark.parametrize(
    ("labels", "fields", "classes"),
    [
        (["EMEA", "APAC", "NA"], {}, ["APAC", "EMEA", "NA"]),
        (["north", "south", "NA"], {}, ["north", "south"]),
        (["north", "south", "NA"], {"columns": {"y": "category"}}, ["NA", "north", "south"]),
        (["T", "F", "N"], {}, ["F", "N", "T"]),
        (["ja", "no", "ja"], {}, ["ja", "no"]),
        (["0", "true", "0", "true", "1", "false", "true"], {}, [False, True]),
    ],
)
def test_classes(labels, fields, classes):
    rows = [[at % 7 / 2, label] for at, label in enumerate(labels * 15)]

    assert (
        plan(csv(["x", "y"], *rows), target="y", **fields).objective.targets[0].classes == classes
    )


def test_a_json_string_is_never_a_gap_and_its_digits_are_a_label():
    table = read(
        [
            {"region": ["NA", "null", "south"][at % 3], "zip": str(10115 + at % 9)}
            for at in range(30)
        ]
    )

    region, zip_code = table.summary.columns
    assert (region.missing, region.distinct, zip_code.type) == (0, 3, "category")
    assert codes(table.summary.warnings) == ["digits_as_labels"]


def test_text_is_told_from_ids_by_its_shared_words():
    def titles(words, gap):
        return [gap.join([*RANDOM.choices(words, k=2), f"{at}g"]) for at in range(100)]

    assert column_of(titles(["small", "blue", "saw", "drill", "apple", "old"], " ")).type == "text"
    assert column_of(titles(["质量", "很差", "满意", "物流"], "")).type == "text"
    assert column_of([f"ORD-EU-{RANDOM.getrandbits(64):x}" for _ in range(100)]).type == "category"


@pytest.mark.parametrize(
    "form", ["{0}.{1}@example.com", "ORD-{0}-{1}-{2}", "{0} {1}", "{1}, {0}", "/{0}/{1}/{2}"]
)
def test_names_addresses_and_codes_are_no_text(form):
    words = [start + end for start in ("Ann", "Bert", "Carl") for end in ("a", "o", "ina", "son")]
    values = [form.format(words[at % 12], words[at // 12], at) for at in range(140)]

    assert column_of(values).type == "category"


def test_flags_after_numbers_are_dropped_aloud():
    flags = ["", " p", "", " e", " bp"]
    table = read(csv(["a"], *([f"{AMOUNTS[at]}{flags[at % 5]}"] for at in range(40)), [": c"]))

    assert cells(table.columns["a"]) == [*AMOUNTS, None]
    assert codes(table.summary.warnings) == ["flags_dropped", "unreadable_values"]


def test_amounts_that_become_labels_are_told():
    table = read(csv(["a"], *([f"{AMOUNTS[at]}{'*' * (at % 4 == 1)}"] for at in range(40))))

    assert table.columns["a"].type == "category"
    assert f"{AMOUNTS[1]}*" in details(table)


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["3.11.15", "3.10.12", "3.12.11"], {}, ("category", ["digits_as_labels"])),
        (["3.11.15", "3.10.12"], {"date_format": "%d.%m.%y"}, ("datetime", [])),
        (["3.11.15", "24.10.15"], {}, ("datetime", [])),
        (["03.11.15", "03.10.12"], {}, ("datetime", [])),
    ],
)
def test_version_numbers_are_no_dates(values, options, expected):
    table = read("\n".join(["a", *values]), **options)

    assert (table.columns["a"].type, codes(table.summary.warnings)) == expected


def test_postcodes_are_no_ids():
    rows = [[f"{at * 331:05}", f"{at * 337:05}", at % 7 / 2] for at in range(100)]

    uses = plan(csv(["Postcode", "ticket", "y"], *rows), target="y").columns

    assert [each.use for each in uses] == ["feature", "id", "target"]


def test_a_cells_number_format_keeps_a_codes_zeros():
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in [["zip", "n"], [1067, 1], [80331, 2]]:
        book.active.append(row)
        book.active.cell(book.active.max_row, 1).number_format = "00000"
    book.save(file)

    assert cells(read(file.getvalue()).columns["zip"]) == ["01067", "80331"]


def test_a_retyped_column_keeps_its_text_in_a_long_file():
    sections = [f"{at}.25" for at in range(LARGE_ROWS)] + ["1.1", "1.10", "2"]
    table = read(csv(["a", "y"], *([cell, at % 2] for at, cell in enumerate(sections))))

    column = plan(table, target="y", columns={"a": "category"}).rows.training.columns["a"]

    assert column.text.to_list() == sections


SUBTOTALS = [
    row
    for at in range(0, 40, 10)
    for row in [*SHOPS[at : at + 10], total("Zwischensumme", SHOPS[at : at + 10], "alle")]
]
ABOVE = [row for at in range(0, 44, 11) for row in [SUBTOTALS[at + 10], *SUBTOTALS[at : at + 10]]]
TOTAL, AVERAGE = total("All", SHOPS), ["Average", "", 6, round(np.mean(AMOUNTS), 2)]
SOURCE = ["From the registry", "", "", ""]
PAGES = {
    "a total and an average": ([*SHOPS, TOTAL, AVERAGE], "rows 42, 43"),
    "an average and a total": ([*SHOPS, AVERAGE, TOTAL], "rows 42, 43"),
    "a total and a source": ([*SHOPS, TOTAL, SOURCE], "rows 42, 43"),
    "a stale total and a source": ([*SHOPS, ["Total", "all", 9, 9000], SOURCE], "rows 42, 43"),
    "subtotals and a footer": ([*SUBTOTALS, TOTAL, AVERAGE, SOURCE], "34, 45, 46, 47, 48"),
    "subtotals above their groups": (ABOVE, "rows 2, 13, 24, 35"),
    "subtotals above, and a total below": ([*ABOVE, TOTAL], "rows 2, 13, 24, 35, 46"),
    "a total above subtotals": ([TOTAL, *ABOVE], "rows 2, 3, 14, 25, 36"),
    "a first group of one row": (
        [SHOPS[0], total("R", SHOPS[:1]), *SHOPS[1:], total("S", SHOPS[1:])],
        "rows 3, 43",
    ),
    "a total in any language": ([*SHOPS, total("合計", SHOPS, "全")], "row 42"),
    "a total with no label": ([*SHOPS, total("", SHOPS)], "row 42"),
    "a total that is out of date": ([*SHOPS, ["All 2024", "", "", 17000]], "row 42"),
    "a total first": ([total("World", SHOPS), *SHOPS], "row 2"),
    "subtotals": ([*SUBTOTALS, total("Gesamt", SHOPS)], "rows 12, 23, 34, 45, 46"),
    "a source with no empty row": ([*SHOPS, ["Source: the registry"], ["Revised"]], "rows 42, 43"),
    "a padded source": ([*SHOPS, ["Source: the registry", "", "", ""]], "row 42"),
    "a footnote": ([*SHOPS, ["* provisional"]], "row 42"),
    "the header again": ([*SHOPS[:20], HEADER, *SHOPS[20:]], "row 22"),
    "a source": ([*SHOPS, [], ["Source: the registry"]], "row 43"),
}


@pytest.mark.parametrize("save", [csv, lambda *rows: workbook(sheet=rows)], ids=["csv", "xlsx"])
@pytest.mark.parametrize("page", PAGES)
def test_rows_that_are_no_data_are_left_out_and_named(page, save):
    rows, named = PAGES[page]

    table = read(save(HEADER, *rows))

    assert cells(table.columns["sales"]) == AMOUNTS
    assert f"{named} of the file" in details(table)


@pytest.mark.parametrize(
    "rows",
    [
        [["London", "", sum(AMOUNTS) * 0.9], *([f"T{at}", "x", AMOUNTS[at]] for at in range(40))],
        [["x", "y", 2**at] for at in range(30)],
        [["x", 2**at, 3 * 2**at] for at in range(45)],
        [["x", price, round(price * 1.19, 2)] for price in (10, 20, 30, 60)],
        [["x", at // 2 + 1, AMOUNTS[at // 2]] for at in range(40)],
    ],
    ids=["a capital", "doubling", "doubling twice", "a price and its tax", "each row twice"],
)
def test_rows_that_only_resemble_totals_are_kept(rows):
    table = read(csv(["a", "b", "c"], *rows))

    assert (table.rows, table.summary.warnings) == (len(rows), [])


def test_a_large_last_row_with_one_gap_is_kept_and_named():
    table = read(csv(HEADER, *SHOPS, ["R3", "", 4, 17000]))

    assert (table.rows, codes(table.summary.warnings)) == (41, ["possible_total"])
    assert "Row 42" in details(table)


def test_a_long_table_loses_its_total_and_the_line_below():
    rows = [[f"R{at}", "S", at % 9, AMOUNTS[at % 40]] for at in range(5000)]

    assert read(csv(HEADER, *rows, total("All", rows), SOURCE)).rows == 5000


def test_rows_of_ordinary_numbers_are_not_taken_for_totals():
    generator = np.random.default_rng(0)
    for _ in range(150):
        rows, high = generator.integers(5, 60), generator.choice([2, 4, 10, 1000])
        numbers = generator.integers(0, high, (rows, generator.integers(2, 5))).tolist()
        assert read(csv(list("abcd")[: len(numbers[0])], *numbers)).rows == rows, numbers


@pytest.mark.parametrize(
    ("top", "names", "code"),
    [
        ([["Report:", "Sales", "By:", "Finance"], [], HEADER], HEADER, "row_left_out"),
        (
            [["Place", "", "Size", ""], HEADER],
            ["Place region", "Place shop", "Size staff", "Size sales"],
            "header_joined",
        ),
        ([["Sales report", "", "Confidential", ""], HEADER], HEADER, "row_left_out"),
        ([["Sales report", "", "Finance", "Draft"], HEADER], HEADER, "row_left_out"),
        (
            [["", "", "size", "size"], ["", "", "max", "sum"], ["region", "shop", "", ""]],
            ["region", "shop", "size max", "size sum"],
            "header_joined",
        ),
        (
            [["", "n", "n", "n"], ["year", 2020, 2021, 2022], ["region", "", "", ""]],
            ["region", "n 2020", "n 2021", "n 2022"],
            "header_joined",
        ),
        ([["a", "note", "note", "b"]], ["a", "note", "note_2", "b"], "column_renamed"),
        ([], [f"column_{at}" for at in (1, 2, 3, 4)], "no_header"),
    ],
)
def test_the_header_is_the_row_that_differs_from_what_is_under_it(top, names, code):
    table = read(csv(*top, *SHOPS))

    assert (list(table.columns), table.rows, codes(table.summary.warnings)) == (names, 40, [code])


@pytest.mark.parametrize("sizes", [3, 100, 10**7, 0.5])
@pytest.mark.parametrize(
    "header",
    [
        "Country Name,Country Code,2021,2022",
        "country,2018,2019,2020",
        "country,2022",
        "product,2024-01,2024-02",
        "club,2021/22,2022/23",
        "place,0-14,15-64,65+",
        "name,25%,50%",
        "day,08:00,12:00",
        "sample,400,450,500,550",
        "shop,38,40,42",
        "cls,1,2,3",
        "0,1,2",
        ",0,1,2",
        "2019,2020",
    ],
)
def test_a_header_may_hold_numbers(header, sizes):
    chance, names = random.Random(0), header.split(",")

    def cell(name, row):
        if not name[:1].isdigit():
            return f"n{row}" if name else row
        return round(chance.random(), 3) if sizes < 1 else chance.randrange(sizes)

    table = read(csv(names, *([cell(name, row) for name in names] for row in range(40))))

    assert (list(table.columns), table.rows) == ([name or "column_1" for name in names], 40)


@pytest.mark.parametrize(
    "lines",
    [
        ["smoker,member", "smoker,guest", "non-smoker,member"],
        ["name,x,y", "Ann,x,x", "Bo,y,y"],
        ["name,25%,50%", "Ann,31%,12%", "Bo,8%,66%", "Cy,70%,41%"],
        ["0,1,2", "7,3,5", "1,9,0", "4,0,8"],
    ],
)
def test_a_header_that_could_be_values_is_taken_and_the_option_named(lines):
    table = read("\n".join(lines))

    assert (list(table.columns), table.rows) == (lines[0].split(","), len(lines) - 1)
    assert "`header=none`" in details(table)


@pytest.mark.parametrize(
    "row",
    [
        lambda at: [at % 2, at // 2 % 2],
        lambda at: [at, at + 1, at + 2],
        lambda at: [f"n{at}", 20 + at % 9, 170 + at % 7],
        lambda at: [2000 + at, AMOUNTS[at]],
        lambda at: ["unknown" if at % 9 == 0 else at, AMOUNTS[at], AMOUNTS[-at]],
        lambda at: ["ab"[at % 2], "cde"[at % 3], "fghij"[at % 5], "kl"[at // 20]],
    ],
    ids=["bits", "windows", "names", "years", "a gap first", "labels"],
)
def test_a_first_row_like_the_rest_is_data(row):
    table = read(csv(*map(row, range(1, 40))))

    assert (table.rows, codes(table.summary.warnings)[0]) == (39, "no_header")


@pytest.mark.parametrize(
    "top",
    [
        ["name,age,,note", "Aria,unknown,foo,bar"],
        ["name,age,town,note", "", "Aria,unknown,foo,bar"],
    ],
)
def test_a_first_row_of_words_is_no_part_of_the_header(top):
    table = read("\n".join([*top, *(f"P{at},{20 + at},x,y" for at in range(30))]))

    assert cells(table.columns["age"]) == [None, *range(20, 50)]


def test_a_first_row_of_gaps_is_no_row_of_units():
    rows = [["unknown"] * 2 if at % 9 == 0 else [at, AMOUNTS[at]] for at in range(40)]

    assert read(csv(["a", "b"], *rows)).rows == 40


def test_a_first_row_of_a_date_and_a_number_is_data():
    assert read(csv(*([f"2024-01-{at + 1:02}", AMOUNTS[at]] for at in range(20)))).rows == 20


def test_rs_row_names_have_no_header_but_other_short_headers_are_refused():
    named = read(csv(HEADER, *([at, *row] for at, row in enumerate(SHOPS, 1))))
    assert (named.rows, cells(named.columns["sales"])) == (40, AMOUNTS)
    with refused("ragged_row", "header has 2 names"):
        read(csv(HEADER[:2], *SHOPS))


def test_the_options_overrule_the_guesses():
    rows = [["exported", "today", "by"], ["x", "y", "z"], [1, -999, "a"], [2, 5, "none given"]]

    table = read(csv(*rows, separator="~"), separator="~", header=2, missing=["-999", "none given"])

    assert [row["values"] for row in list_rows(table, 0, 9)[0]] == [
        {"x": 1, "y": None, "z": "a"},
        {"x": 2, "y": 5, "z": None},
    ]
    assert read(csv(HEADER, *SHOPS), header="none").rows == 41


def test_columns_that_spaces_align_are_read():
    table = read("".join(f"{at:6}{amount:9.2f}\n" for at, amount in enumerate(AMOUNTS)))

    assert cells(table.columns["column_2"]) == AMOUNTS


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("% about\n@RELATION iris\n@DATA\n1,2\n", "ARFF"),
        ("<html><table><tr><td>1</td></tr></table>", "HTML"),
        ('<?xml version="1.0"?><rows/>', "XML"),
        ('// exported\n[{"a": 1}]', "JSON with comments"),
        ("| a | b |\n|---|---|\n| 1 | 2 |\n", "Markdown"),
        ("-- dump\nINSERT INTO t VALUES (1, 2);\n", "SQL"),
    ],
)
def test_another_format_is_refused_by_its_name(text, name):
    with refused("unsupported_format", name):
        read(text)


def test_a_guessed_encoding_is_told():
    data = "Částka;x\n1;2\n".encode("cp1250")

    assert codes(read(data).summary.warnings) == ["encoding_guessed"]
    assert not read(data, encoding="cp1250").summary.warnings


def test_every_kind_of_arrow_column_is_read():
    noon = datetime.datetime(2024, 1, 1, 6, 30, tzinfo=datetime.UTC)
    columns = {
        "at": pa.array([noon], pa.timestamp("us", "+05:30")),
        "wait": [datetime.timedelta(minutes=2)],
        "time": [datetime.time(1)],
        "json": pa.array(['{"city": "Oslo"}'], pa.json_()),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((1, 2, 1))),
        "decimals": [[decimal.Decimal("1.5")]],
        "home": [{"city": "Rome", "rooms": 2}],
    }
    file = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(columns), file)

    [row], _ = list_rows(read(file.getvalue()), 0, 1)

    assert row["values"] == {
        "at": "2024-01-01T12:00:00+05:30",
        **{"wait": 120, "time": 3600, "json.city": "Oslo", "tensor": [[1], [1]], "decimals": [1.5]},
        **{"home.city": "Rome", "home.rooms": 2},
    }


@pytest.mark.parametrize(
    ("lines", "kept"),
    [
        (["A,6,5,0", "B,3,2,3", "C,2,1,4", "D,1,1,5", "E,0,1,4"], 5),
        (["A,0,2,7", "B,3,2,1", "C,1,3,4", "D,2,3,6", "E,0,10,2"], 5),
        (["A,1,2,7", "B,3,2,1", "C,1,3,4", "D,2,3,6", "Yhteensä,7,10,4.5"], 4),
    ],
    ids=["a medal table", "a large order", "sums and a mean"],
)
def test_small_counts_are_a_total_only_if_the_whole_row_agrees(lines, kept):
    assert read("\n".join(["name,a,b,c", *lines])).rows == kept


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["10.1987", "10.2013", "10.2004"], [10.1987, 10.2013, 10.2004]),
        (["2004/05", "2005/06"], ["2004/05", "2005/06"]),
        (["2004-05", "2005-06"], ["2004-05", "2005-06"]),
        (["2004-05", "2004-06"], [seconds(2004, 5, 1), seconds(2004, 6, 1)]),
        (["11.2019", "12.2019"], [seconds(2019, 11, 1), seconds(2019, 12, 1)]),
    ],
)
def test_months_are_told_from_decimals_and_seasons(written, meant):
    assert cells(column_of(written)) == meant


def test_several_words_that_outnumber_the_numbers_are_labels():
    plans = [*map(str, range(100, 112)), *["Basic", "Gold", "Premium"] * 16]

    assert cells(column_of(plans)) == plans
    assert cells(column_of([*AMOUNTS[:12], *["unknown"] * 48])) == [*AMOUNTS[:12], *[None] * 48]


def test_a_last_row_with_only_its_label_is_no_note():
    lines = ["name,age", "Ann,31", "Bob,42", "Cy,27"]

    assert read("\r\r\n".join([*lines, "Di,"])).rows == 4
    with refused("ragged_row", row=4):
        read("\n".join([*lines, "Di"]))


def test_a_label_merged_down_a_column_holds_for_each_row():
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in [[], *([None, *row] for row in [HEADER, *SHOPS[8:12]])]:
        book.active.append(row)
    for merged in ["B3:B4", "B5:B6", "D3:D4", "A3:A6", "B20:B21"]:
        book.active.merge_cells(merged)
    book.save(file)

    columns = read(file.getvalue()).columns

    assert cells(columns["region"]) == ["R0", "R0", "R1", "R1"]
    assert cells(columns["staff"]) == [4, None, 9, 7]
