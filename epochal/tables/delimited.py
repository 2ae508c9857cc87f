"""CSV and its kin. Polars reads the cells as text; the shape of the rows is checked here."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from epochal.limits import Limits
from epochal.problems import Cause, Problem
from epochal.tables.columns import Array, Column, Scalars
from epochal.tables.header import TOP_ROWS, Header, count_headings, find_header, rows_to_look_at
from epochal.tables.layout import NOTE, name_columns
from epochal.tables.measurements import LARGE_ROWS, SAMPLE_ROWS, find_measurements
from epochal.tables.numbers import number_in
from epochal.tables.options import ReadOptions
from epochal.tables.page import MOST_FAULTS, Page
from epochal.tables.plain import POINTED
from epochal.tables.spelling import PADDING
from epochal.tables.values import LARGEST, trimmed

_DELIMITERS = "\t;,|"  # of two that fit equally well, the rarer in ordinary text wins
_SEP_LINE = re.compile(r'"?sep=([\t -~])"?[,;\t]*\n', re.IGNORECASE)
_SEPARATOR_NAMES: dict[str | None, str] = {"tab": "\t", "\\t": "\t", "space": " "}
_EDGE_SPACES, _ALIGNING_SPACES = (
    re.compile(r"(?m)^[ \t]+|[ \t]+$"),
    re.compile(r'("[^"\n]*")|[ \t]+'),
)
_TOP_CHARACTERS, _BLOCK_BYTES = 2**20, 2**18
_QUOTE, _NEWLINE = ord('"'), ord("\n")

csv.field_size_limit(2**31 - 1)


def read_delimited(
    text: str, options: ReadOptions, limits: Limits, expected: Collection[str] | None
) -> tuple[list[Column], Header, str, Array, Page]:
    """Return the columns, the header, the delimiter, which rows are no blank line, and the page."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    stated = _SEPARATOR_NAMES.get(options.separator, options.separator)
    if declared := _SEP_LINE.match(text):
        stated, text = stated or declared[1], "\n" + text[declared.end() :]
    found = stated or _find_delimiter(text)
    delimiter = found
    if found == " ":
        delimiter, text = (
            "\t",
            _ALIGNING_SPACES.sub(lambda run: run[1] or "\t", _EDGE_SPACES.sub("", text)),
        )
    data, ends, fields, widths, header = _survey(text, delimiter, options, limits, expected)
    if len(header.names) == 1 and delimiter == "," and not stated:
        found = delimiter = "\t"  # a lone column, with commas in its values
        data, ends, fields, widths, header = _survey(text, delimiter, options, limits, expected)
    start = header.first_data_row
    ends_in_quote = np.frombuffer(data, np.uint8)[ends - 1] == _QUOTE  # as a lone gap is written

    # One field more than the header has may be a stray delimiter at the end of the row.
    names = name_columns(header.names, len(header.names) + 1)
    limits.check_unpacked(16 * len(names) * len(ends), "The file")
    is_padded = b'"' in data or any(pad in text for pad in PADDING if pad not in ("\n", delimiter))
    widest = delimiter.encode() * (len(names) - 1) + b"\n"  # polars sizes rows by the first
    data = widest + memoryview(data)[ends[start - 1] + 1 if start else 0 :]
    read = partial(_read_cells, data, delimiter, len(names), is_padded)
    frame, measurements = None, {}
    if options.decimal != "," and options.date_format is None and len(ends) >= LARGE_ROWS:
        measurements = {} if options.missing else find_measurements(read({}, SAMPLE_ROWS))
        frame = _with_measurements(read, measurements) if measurements else None
    frame = read({}) if frame is None else frame
    del data, read  # the columns can have their memory
    ragged = _find_ragged(fields[start:], frame, header, may_have_notes=expected is None)
    page = Page(first_place=start + 1, faults=dict(islice(ragged, MOST_FAULTS)))
    if expected is None or len(page.faults) == MOST_FAULTS:  # a prediction may ask to go on
        page.refuse_faults()
    firsts = (np.cumsum(fields) - fields)[start:]
    columns: list[Column] = []
    for at, (name, cells) in enumerate(zip(names[:-1], frame, strict=False)):
        if cells.dtype == pl.String:
            columns.append(Scalars(name, "text", text=cells))
        else:
            notation = POINTED.but(gaps=tuple(filter(None, [measurements[str(at)]])))
            lengths = widths.take(firsts + at, mode="clip")
            columns.append(
                Scalars(name, "number", cells.to_numpy(), notation=notation, widths=lengths)
            )
    return columns, header, found, ((fields > 1) | ends_in_quote)[start:], page


def _read_cells(
    rows: bytes,
    delimiter: str,
    width: int,
    is_padded: bool,
    measurements: dict[str, str],
    count: int | None = None,
) -> pl.DataFrame:
    """As text, but for the `measurements`."""
    names = list(map(str, range(width)))
    frame = pl.scan_csv(
        rows,
        has_header=False,
        separator=delimiter,
        schema={name: pl.Float64 if name in measurements else pl.String for name in names},
        truncate_ragged_lines=True,
        null_values=dict.fromkeys(names, "") | measurements,
        n_rows=count,
    ).collect()[1:]
    return frame.with_columns(trimmed(pl.col(pl.String))) if is_padded else frame


def _with_measurements(
    read: Callable[..., pl.DataFrame], measurements: dict[str, str]
) -> pl.DataFrame | None:
    """None if a later cell of one needs a closer look."""
    try:
        frame = read(measurements)
    except pl.exceptions.ComputeError:
        return None
    sizes = frame.select(pl.col(pl.Float64).abs().max()).to_numpy()
    return frame if (sizes <= LARGEST).all() else None


def _survey(
    text: str,
    delimiter: str,
    options: ReadOptions,
    limits: Limits,
    expected: Collection[str] | None,
) -> tuple[bytes, Array, Array, Array, Header]:
    """Return the text as regular CSV, what `_measure_rows` finds in it, and its header."""
    data = (text if text.endswith("\n") else text + "\n").encode(errors="replace")
    if not _has_regular_quotes(data, delimiter):
        data = _requote(text, delimiter)
    ends, fields, widths = _measure_rows(data, delimiter)
    count = rows_to_look_at(options.header)
    limits.check_columns(int(fields[:count].max()))
    top = list(csv.reader(io.StringIO(data[: ends[:count][-1] + 1].decode()), delimiter=delimiter))
    first = next((row for row in top if any(row)), [])
    if options.header is None and _has_row_names(first, [row for row in top if any(row)][1:]):
        first.insert(0, "")
    return data, ends, fields, widths, find_header(top, options.header, expected)


def _has_row_names(header: list[str], rows: list[list[str]]) -> bool:
    """R writes each row's name or number before its fields, and no name over them."""
    if len(header) < 2 or len(rows) < 2 or any(len(row) != len(header) + 1 for row in rows):
        return False
    names = [row[0] for row in rows]
    are_numbers = names == [str(number) for number in range(1, len(rows) + 1)]
    are_words = len(set(names)) == len(names) and all(number_in(name) is None for name in names)
    has_values = any(row[-1] for row in rows)
    return has_values and (are_numbers or are_words) and not count_headings(rows[0], rows[1:])


def _find_delimiter(text: str) -> str:
    best = max(_DELIMITERS, key=lambda candidate: _fit(text, candidate))
    if _fit(text, best)[0]:
        return best
    # Spaces part columns only where they part every row alike, and into several numbers.
    rows = [row for line in text[:_TOP_CHARACTERS].split("\n")[:TOP_ROWS] if (row := line.split())]
    widths = {len(row) for row in rows[1:-1]}
    numbers = min(
        (sum(number_in(cell) is not None for cell in row) for row in rows[1:-1]), default=0
    )
    is_aligned = len(widths) == 1 and 0 <= widths.pop() - len(rows[0]) <= (len(rows[0]) > 1)
    return " " if is_aligned and numbers > 1 else best


def _fit(text: str, delimiter: str) -> tuple[bool, float]:
    """Score a delimiter by the share of the first rows that it cuts into the same many fields."""
    reader = csv.reader(io.StringIO(text[:_TOP_CHARACTERS]), delimiter=delimiter)
    widths = [len(row) for row in islice(reader, TOP_ROWS) if "".join(row).strip()]
    if not widths:
        return False, 0
    width, rows = max(Counter(widths).items(), key=lambda item: (item[1], item[0]))
    return (True, rows / len(widths)) if width > 1 else (False, delimiter == ",")


def _has_regular_quotes(data: bytes, delimiter: str) -> bool:
    """Whether quotes only ever enclose whole fields, which is all that polars understands."""
    if b'"' not in data:
        return True
    octets = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(octets == _QUOTE)
    # Before the first byte comes, by wrapping around, the last: a newline.
    neighbours = np.concatenate([octets[quotes[::2] - 1], octets[quotes[1::2] + 1]])
    borders = [ord(delimiter), _NEWLINE, _QUOTE]
    return len(quotes) % 2 == 0 and bool(np.isin(neighbours, borders).all())


def _requote(text: str, delimiter: str) -> bytes:
    """Rewrite rows that have quotes inside their fields, or spaces around their quotes."""

    def rows(**dialect: Any) -> Iterator[list[str]]:
        lines = io.StringIO(text + "\n")
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, **dialect)

    def written(rows: Iterable[list[str]]) -> bytes:
        file = io.StringIO()
        csv.writer(file, delimiter=delimiter, lineterminator="\n").writerows(rows)
        return file.getvalue().encode(errors="replace")

    with suppress(csv.Error):
        return written(rows(strict=True))
    if delimiter == "\t":  # such files are often written with no quoting at all
        return written(rows(quoting=csv.QUOTE_NONE))
    for line, row in enumerate(rows(), 1):
        if "\n" in "".join(row):  # it may have swallowed other rows
            raise Problem("unreadable_file", f"A quote opens on line {line} and does not close.")
    return written(rows())


def _measure_rows(data: bytes, delimiter: str) -> tuple[Array, Array, Array]:
    """Return where each row ends, how many fields it has, and each field's unquoted length."""
    octets = np.frombuffer(data, np.uint8)
    ends, counts, widths = [], [], []  # `counts`: the fields up to each end
    fields, is_quoted, previous, has_quotes = 0, False, -1, b'"' in data
    for start in range(0, len(octets), _BLOCK_BYTES):
        block = octets[start : start + _BLOCK_BYTES]
        is_border = (block == _NEWLINE) | (block == ord(delimiter))
        if (is_quote := block == _QUOTE).any() or is_quoted:
            inside = np.logical_xor.accumulate(is_quote) ^ is_quoted
            is_border &= ~inside
            is_quoted = bool(inside[-1])
        borders = np.flatnonzero(is_border)
        last_fields = np.flatnonzero(block[borders] == _NEWLINE)
        ends.append(start + borders[last_fields])
        counts.append(fields + last_fields + 1)
        fields += len(borders)
        widths.append((np.diff(borders, prepend=previous - start) - 1).astype(np.uint8))
        if has_quotes:
            widths[-1] -= np.uint8(2) * (octets[start + borders - 1] == _QUOTE)
        previous = start + int(borders[-1]) if len(borders) else previous
    return np.concatenate(ends), np.diff(np.concatenate(counts), prepend=0), np.concatenate(widths)


def _find_ragged(
    fields: Array, frame: pl.DataFrame, header: Header, may_have_notes: bool
) -> Iterator[tuple[int, Cause]]:
    """Rows with too few or too many fields, whose values may be in the wrong columns, by place."""
    width = len(header.names)
    named = max((at + 1 for at, name in enumerate(header.names) if name), default=width)
    has_values = np.zeros(len(frame), bool)
    for cells in frame:
        has_values |= cells.is_not_null().to_numpy()
        if has_values.all():
            break
    has_extra = frame.to_series(-1).is_not_null().to_numpy()
    ragged = has_values & ((fields < named) | (fields > width + 1) | has_extra)
    # Unless most rows end in a stray delimiter, an empty extra field is a last cell pushed along.
    is_long = has_values & (fields > width)
    if is_long.sum() <= has_values.sum() / 2:
        ragged |= is_long
    full = np.flatnonzero(has_values & (fields > 1))
    end = int(full[-1]) + 1 if may_have_notes and len(full) else len(frame)
    if end < len(frame) and (not has_values[end] or NOTE.match(str(frame[end, 0]))):
        ragged[end:] = False  # notes below the table
    for row, at in zip(np.flatnonzero(ragged[has_values]) + 1, np.flatnonzero(ragged), strict=True):
        place = header.first_data_row + int(at) + 1
        detail = (
            f"Row {row} (line {place}) has {fields[at]} fields, and the header has {width} names. "
            "A value that contains the delimiter must be in quotes."
        )
        yield place, Cause(code="ragged_row", detail=detail, row=int(row))
