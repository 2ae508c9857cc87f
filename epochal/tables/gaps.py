"""Which texts stand for a missing value."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import polars as pl

from epochal.tables.columns import Array, Column, Scalars
from epochal.tables.numbers import number_in
from epochal.tables.spelling import MISSING_LABELS, MISSING_PATTERN, any_of

_CODE = re.compile(r"[A-Z]{2,5}")
_LABEL_GAP = any_of(MISSING_LABELS)


def without_gaps(text: pl.Series) -> pl.Series:
    """Null in place of the usual markers among numbers, dates and truth values."""
    is_gap = text.str.contains(MISSING_PATTERN)
    return text.set(is_gap.fill_null(False), None) if is_gap.any() else text


def markers_in(text: pl.Series) -> tuple[str, ...]:
    """The cells that usually mark a gap among labels."""
    distinct = text.drop_nulls().unique()
    return tuple(sorted(distinct.filter(distinct.str.contains(_LABEL_GAP))))


def label_gaps(column: Scalars, marked_elsewhere: bool) -> tuple[str, ...]:
    """The texts that are gaps in a column of labels. NA may be North America or Namibia.

    `marked_elsewhere` says that the file writes NA among numbers too.
    """
    assert column.text is not None
    if column.quoted:  # the file has a null of its own
        return ()
    gaps = markers_in(column.text)
    if "NA" not in gaps:
        return gaps
    others = set(column.text.drop_nulls().unique().head(1_000)) - set(gaps)
    are_codes = bool(others) and all(map(_CODE.fullmatch, others))
    is_label = are_codes and (not marked_elsewhere or max(map(len, others)) == 2)
    return tuple(gap for gap in gaps if gap != "NA") if is_label else gaps


def blank_out(column: Scalars, texts: Collection[str]) -> tuple[Scalars, Array]:
    """Empty the cells that say one of these texts, or the same number. Also return their rows."""
    is_gap = np.zeros(len(column), bool)
    numbers = [number for text in texts if (number := number_in(text)) is not None]
    values, text = column.values, column.text
    if text is not None:
        is_gap |= text.is_in(list(texts)).fill_null(False).to_numpy()
    if numbers and (values is not None or text is not None):
        cells = text.cast(pl.Float64, strict=False).to_numpy() if text is not None else values
        is_gap |= np.isin(np.asarray(cells), numbers)
    if not is_gap.any():
        return column, np.flatnonzero(is_gap)
    column = column.with_text()
    blanked = replace(
        column,
        values=None if values is None else np.where(is_gap, np.nan, values),
        text=None if column.text is None else column.text.set(pl.Series(is_gap), None),
    )
    return blanked, np.flatnonzero(is_gap)


def with_missing(column: Column, texts: Collection[str]) -> Column:
    """Apply the option `missing`."""
    return blank_out(column, texts)[0] if texts and isinstance(column, Scalars) else column
