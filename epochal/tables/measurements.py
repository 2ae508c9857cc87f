"""Which columns of a large CSV are measurements, and can be parsed without ever being text.

Holding cells as text, and checking them, takes most of a file's time. It guards codes, labels and
other notations, and the first rows can rule all those out.
"""

import polars as pl

from epochal.tables.columns import Scalars
from epochal.tables.plain import guess_plain

SAMPLE_ROWS = 2_000
LARGE_ROWS = 10 * SAMPLE_ROWS


def find_measurements(sample: pl.DataFrame) -> dict[str, str]:
    """Columns of mostly different decimal fractions, each with its word for a gap."""
    cells = [Scalars(series.name, "text", text=series) for series in sample]
    found = {}
    for name, column in guess_plain(cells, None).items():
        numbers, text = pl.Series(column.numbers(), nan_to_null=True), sample[name]
        written, gaps = text.filter(numbers.is_not_null()), text.filter(numbers.is_null())
        words = gaps.drop_nulls().unique().to_list()
        distinct = numbers.drop_nulls().n_unique()
        # With 1.1 beside 1.10 they may be labels.
        is_varied = distinct > len(written) / 2 and distinct == written.n_unique()
        if column.notation.decimal == "." and is_varied and len(words) <= 1:
            found[name] = "".join(words)
    return found
