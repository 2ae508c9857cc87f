"""A large CSV, whose measurements are parsed directly, reads as it would cell by cell."""

import numpy as np
import pytest

from epochal.tables import delimited
from epochal.tables.measurements import LARGE_ROWS
from tests.tabular import read

RANDOM = np.random.default_rng(0)
SIZES = [f"{number:.4f}" for number in RANDOM.normal(size=LARGE_ROWS)]
LATE = LARGE_ROWS - 5


def with_cells(changes):
    return [changes.get(at, cell) for at, cell in enumerate(SIZES)]


COLUMNS = {
    "plain": (SIZES, True),
    "gaps": (with_cells({3: "", LATE: "nan"}), True),
    "a word for a gap": (with_cells({3: "NA", 4: "", LATE: "NA"}), True),
    "quoted": ([f'"{cell}"' for cell in SIZES], True),
    "a late word for a gap": (with_cells({LATE: "n/a"}), False),
    "a late slip": (with_cells({LATE: "oops"}), False),
    "a late infinity": (with_cells({LATE: "inf"}), False),
    "a late giant": (with_cells({LATE: "1e60"}), False),
    "sections": ([f"{at // 30}.{at % 30}" for at in range(LARGE_ROWS)], False),
    "thousands": ([f"{1 + at % 900}.{at % 997:03}" for at in range(LARGE_ROWS)], False),
    "codes": (with_cells({7: "007"}), False),
    "few values": ([f"{at % 4}.50" for at in range(LARGE_ROWS)], False),
}


@pytest.mark.parametrize(("cells", "is_direct"), COLUMNS.values(), ids=COLUMNS)
def test_a_large_file_reads_as_it_does_cell_by_cell(cells, is_direct, monkeypatch):
    text = "kind,size\n" + "".join(f"{'NA' * (at % 2) or 'EU'},{c}\n" for at, c in enumerate(cells))

    table = read(text)

    monkeypatch.setattr(delimited, "LARGE_ROWS", np.inf)
    expected = read(text)
    assert table.summary == expected.summary
    np.testing.assert_equal(table.columns["size"].values, expected.columns["size"].values)
    assert (table.columns["size"].widths is not None) == is_direct
    written, kept = (each.columns["size"].with_text().text for each in (expected, table))
    assert kept.fill_null("").to_list() == [
        "" if is_direct and cell in ("NA", "nan") else cell for cell in written.fill_null("")
    ]
