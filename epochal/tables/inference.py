"""Guessing a column's type from all of its cells, and from the rest of its file."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
import polars as pl

from epochal.problems import Notice
from epochal.tables import dates
from epochal.tables.columns import Column, Scalars
from epochal.tables.gaps import label_gaps, markers_in, with_missing, without_gaps
from epochal.tables.hints import Hints, read_together
from epochal.tables.notation import (
    as_booleans,
    failed_rows,
    guess_dates,
    guess_numbers,
    sample_of,
    with_century,
    with_parse_errors_as_gaps,
)
from epochal.tables.numbers import likeliest_numbers, read_seconds
from epochal.tables.options import PLAIN
from epochal.tables.plain import CODE, guess_plain
from epochal.tables.spelling import (
    are_truth_words,
    quote,
)
from epochal.tables.tags import are_lists_of_text

_MOST_MARKERS = 5  # different words among numbers
_SIGNS = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # of scripts that have no spaces
_TOKEN = re.compile(rf"[{_SIGNS}]|[^\s,;|{_SIGNS}]+")
_WORD = re.compile(rf"[{_SIGNS}]|\W*[^\W\d_]{{2,}}\W*")
_DIGIT = re.compile(r"\d")


def guess_types(columns: list[Column], hints: Hints) -> tuple[list[Column], list[Notice]]:
    missing = tuple(hints.options.missing)
    columns = [with_missing(column, missing) for column in columns]
    written = [
        column
        for column in columns
        if isinstance(column, Scalars) and column.text is not None and column.values is None
        if not (column.quoted or _are_dates_of_digits(column.text, hints))
    ]
    plain = guess_plain(written, hints.options.decimal)
    warnings: list[Notice] = []
    readers = [partial(_guess, plain.get(c.name, c), warnings=warnings) for c in columns]
    typed = read_together(readers, hints)
    is_marked = cache(partial(_writes_na_among_numbers, typed))
    for at, column in enumerate(typed):
        if isinstance(column, Scalars) and column.type == "category" and column.text is not None:
            typed[at] = column = _with_label_gaps(column, is_marked, warnings)
        if isinstance(column, Scalars) and missing:
            typed[at] = replace(column, notation=column.notation.but(missing=missing))
    return typed, warnings


def _writes_na_among_numbers(columns: list[Column]) -> bool:
    numbers = (c for c in columns if isinstance(c, Scalars) and c.type in ("number", "datetime"))
    return any(
        "NA" in column.notation.gaps or (column.text is not None and (column.text == "NA").any())
        for column in numbers
    )


def _with_label_gaps(
    column: Scalars, is_marked: Callable[[], bool], warnings: list[Notice]
) -> Scalars:
    assert column.text is not None
    if column.quoted or not (markers := markers_in(column.text)):
        return column
    is_settled = "NA" not in markers or is_marked()
    gaps = label_gaps(column, is_settled)
    if not is_settled:
        detail = (
            f"In {quote(column.name)}, NA counts as missing. If it is a label, give the column the "
            "type `category` in the job's `columns`."
            if "NA" in gaps
            else f"In {quote(column.name)}, NA is a label. If it marks a gap, say `missing=NA`."
        )
        warnings.append(Notice(code="ambiguous_marker", detail=detail, column=column.name))
    return replace(column, notation=column.notation.but(gaps=gaps))


def _guess(column: Column, hints: Hints, warnings: list[Notice]) -> Column:
    if not isinstance(column, Scalars) or column.text is None or column.type != "text":
        return column
    text = without_gaps(column.text)
    cells = text.drop_nulls()
    if cells.is_empty() and not (column.quoted and column.text.count()):
        return replace(column, type="number", values=np.full(len(text), np.nan))
    if are_lists_of_text(cells):
        return replace(column, type="tags")
    sample = sample_of(cells)
    examples = sample.to_list()
    with_digits = pl.Series([cell for cell in examples if _DIGIT.search(cell)], dtype=pl.String)
    if len(with_digits) > len(sample) / 10:
        typed = _as_values(column, text, with_digits, hints)
        if typed is not None and _are_gaps(typed, text):
            if typed.type == "number" and column.quoted and not _are_amounts(typed, text):
                return _as_labels(column, "holds strings", "number", warnings)
            if _may_be_versions(typed, cells, hints):
                return _as_labels(column, "looks like version numbers", "datetime", warnings)
            typed = with_parse_errors_as_gaps(typed, text, warnings)
            return with_century(typed, text, warnings)
        if typed is not None and typed.type == "number" and _are_mostly_amounts(typed, cells):
            odd = quote(text[int(failed_rows(typed, text)[0])])
            return _as_labels(column, f"has cells such as {odd}", "number", warnings)
    if examples and are_truth_words(examples) and are_truth_words(cells.unique()):
        return as_booleans(column)
    return replace(column, type="text" if _is_prose(examples, cells) else "category")


def _is_prose(examples: list[str], cells: pl.Series) -> bool:
    """Texts and ids both differ from row to row, but texts are made of words that recur."""
    if cells.n_unique() <= max(len(cells) / 2, 10):
        return False
    if sum(len(cell.split()) for cell in examples) >= 4 * len(examples):
        return True
    tokens = [_TOKEN.findall(cell) for cell in set(examples)]
    words = [list(filter(_WORD.fullmatch, each)) for each in tokens]
    counts = Counter(word for each in words for word in set(map(str.lower, each)))
    shared = [count for count in counts.values() if 1 < count < 0.9 * len(words)]
    # People's names recur too, but come as two capitalised words or three signs.
    size = sum(1 if len(token) > 1 else 1 / 2 for each in tokens for token in each)
    are_names = (
        size < 2.75 * len(words)
        and sum(any(word.islower() for word in each) for each in words) < len(words) / 2
    )
    return len(shared) >= 5 and sum(shared) >= 1.5 * len(words) and not are_names


def _are_gaps(typed: Scalars, text: pl.Series) -> bool:
    """Whether the cells that cannot be read are gaps among values, and not labels as '3+' is."""
    failed = text.gather(failed_rows(typed, text))
    failed = failed.filter(~failed.str.contains(r"(?i)^[-+]?inf(?:inity)?$"))
    if failed.is_empty():
        return True
    present = text.count()
    values = present - len(failed)
    if text.n_unique() - failed.n_unique() <= min(20, values / 2) or values < 2:
        return False
    words = failed.filter(~failed.str.contains(r"\d"))
    # One word, such as 'unknown', may fill most of a column. Several that do are its labels.
    repeats = words.unique_counts().sort()
    if len(repeats) <= _MOST_MARKERS and values >= max(10, repeats[:-1].sum()):
        failed = failed.filter(failed.str.contains(r"\d"))
    return len(failed) <= max(1, present / 20) and len(failed) < values


def _are_amounts(typed: Scalars, text: pl.Series) -> bool:
    """Strings of digits are labels. Mostly different fractions or prices can only be numbers."""
    notation = typed.notation
    is_varied = text.n_unique() > text.count() / 2
    is_spelled_once = len(np.unique(typed.numbers())) >= text.n_unique()  # not 1.1 beside 1.10
    return notation.clock or bool(
        notation.unit or (notation.decimal and is_varied and is_spelled_once)
    )


def _are_mostly_amounts(typed: Scalars, cells: pl.Series) -> bool:
    numbers = typed.numbers()[~np.isnan(typed.numbers())]
    return len(numbers) > len(cells) / 2 and len(np.unique(numbers)) > 10


def _may_be_versions(typed: Scalars, cells: pl.Series, hints: Hints) -> bool:
    """3.11.15 could be a date, but among dates some have a leading zero, or a day above 12."""
    if typed.notation.date_format != "%d.%m.%y" or hints.options.date_format:
        return False
    are_all_read = np.count_nonzero(~np.isnan(typed.numbers())) == len(cells)
    has_late_days = are_all_read and cells.str.contains(r"^(?:1[3-9]|[23]\d)").any()
    return not (has_late_days or cells.str.contains(r"\b0\d|:").any())


def _as_labels(column: Scalars, why: str, other_type: str, warnings: list[Notice]) -> Scalars:
    detail = (
        f"{quote(column.name)} {why}, so its digits are labels. If they are not, give it the type "
        f"`{other_type}` in the job's `columns`."
    )
    warnings.append(Notice(code="digits_as_labels", detail=detail, column=column.name))
    return replace(column, type="category")


def _has_given_format(text: pl.Series, hints: Hints) -> bool:
    """Whether most cells are dates in the user's `date_format`, which may look like numbers."""
    if not (date_format := hints.options.date_format):
        return False
    sample = sample_of(without_gaps(text).drop_nulls())
    return dates.read_dates(sample, date_format).count() > len(sample) / 2


def _are_dates_of_digits(text: pl.Series, hints: Hints) -> bool:
    return _are_dotted_months(text) or _has_given_format(text, hints)


def _are_dotted_months(text: pl.Series) -> bool:
    first = text[0] if len(text) else None
    if first is not None and not re.match(dates.DOTTED_MONTH, first):  # spares most columns a query
        return False
    cells = without_gaps(text).drop_nulls()
    if len(cells) < 2 or not cells.str.contains(dates.DOTTED_MONTH).all():
        return False
    return cells[0].startswith("0") or cells.str.head(2).n_unique() > 1  # not 10.1987, 10.2013


def _are_seasons(sample: pl.Series) -> bool:
    """2004/05 and 2005/06 span two years each. One alone may be a month."""
    spans = [re.fullmatch(r"\d\d(\d\d)[-/](\d\d)", cell) for cell in sample.unique()]
    return len(spans) > 1 and all(
        span and (int(span[2]) - int(span[1])) % 100 == 1 for span in spans
    )


def _as_values(column: Scalars, text: pl.Series, sample: pl.Series, hints: Hints) -> Scalars | None:
    """The column as dates, numbers or seconds, if most of a sample can be read so."""
    if _has_given_format(sample, hints) or _are_dotted_months(text):
        return guess_dates(column, text, hints, PLAIN)
    if likeliest_numbers(sample).count() > len(sample) / 2:
        return None if text.str.contains(CODE).any() else guess_numbers(column, text, hints)
    if read_seconds(sample).count() > len(sample) / 2:
        return guess_numbers(column, text, hints)
    if sample.str.contains(dates.LOOKS_LIKE_A_DATE).sum() > len(sample) / 2:
        return None if _are_seasons(sample) else guess_dates(column, text, hints, PLAIN)
    return None
