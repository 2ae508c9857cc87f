"""The one place where bytes become columns, for uploads and for prediction alike."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import numpy as np
from bs4.dammit import UnicodeDammit

from epochal.json_limits import check_json
from epochal.limits import Limits
from epochal.problems import Notice, Problem
from epochal.tables import binary, dates
from epochal.tables.columns import Array, Column
from epochal.tables.delimited import read_delimited
from epochal.tables.header import no_rows
from epochal.tables.hints import Hints
from epochal.tables.inference import guess_types
from epochal.tables.layout import tidy
from epochal.tables.options import Reading, ReadOptions
from epochal.tables.page import Page
from epochal.tables.records import columns_of, parse_json
from epochal.tables.summary import summarize
from epochal.tables.table import Table

_ZIP, _PARQUET, _OLD_WORKBOOK = b"PK", b"PAR1", b"\xd0\xcf\x11\xe0"
PACKED_FORMATS = (_ZIP + b"\3\4", _ZIP + b"\5\6", _PARQUET, _OLD_WORKBOOK)
_OTHER_FORMATS = {
    b"\x1f\x8b": "a gzip archive",
    b"BZh91AY": "a bzip2 archive",
    b"\xfd7zXZ": "an xz archive",
    b"(\xb5/\xfd": "a zstd archive",
    b"7z\xbc\xaf": "a 7z archive",
    b"\x93NUMPY": "a .npy file (save it with numpy.savez)",
    b"%PDF": "a PDF",
    b"\x89PNG": "a picture",
    b"\xff\xd8\xff": "a picture",
    b"SQLite format 3": "an SQLite database",
    b"ARROW1": "an Arrow or Feather file",
    b"\x89HDF": "an HDF5 file",
    b"$FL2": "an SPSS file",
    b"<stata_dta>": "a Stata file",
    b"MATLAB 5.0": "a MATLAB file",
    b"\x80\x04\x95": "a Python pickle",
    b"\x80\x05\x95": "a Python pickle",
}
_OTHER_TEXTS = {
    r"(?i)\s*(?:%.*\s+)*+@relation\b": "ARFF",
    r"(?is)\s*<(?:!doctype html|html|head|body|table|meta)\b": "HTML",
    r"(?s)\s*<(?:\?xml|(\w+)[^<>]*>\s*<)": "XML",
    r"\s*(?://.*\s+|/\*(?s:.*?)\*/\s*)++[\[{]": "JSON with comments",
    r"\s*(?:(?:export|const|var|let|module\.exports)\b[\w ]*=? ?)[\[{]": "JavaScript",
    r"(?i)\s*(?:--.*\s+|/\*.*\s+)*+(?:(?:create|drop) table|insert into)\b": "SQL",
    r"\s*+\|.*+\n\|? ?:?--[-:| ]*\r?\n": "a Markdown table",
    r"\s*```": "Markdown",
    r"\s*(?:---\s+)?- \w+: .*\n +\w+: ": "YAML",
    r"[-+\d.]+(?: \d+:[-+\d.e]+){2,} *\r?\n": "in LIBSVM's format",
    r"\{\\rtf": "RTF",
}
_LOOKED_AT = 2**14
_ENCODINGS = {"utf-8", "utf-16le", "utf-16be", "cp1252"}
_JSON_START = re.compile(r'\s*(?:\{\s*"|\[\s*[\[{\]])')
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}


@dataclass(frozen=True)
class Cells:
    """A file's columns before they are typed."""

    columns: list[Column]
    reading: Reading
    warnings: list[Notice] = field(default_factory=list)
    rows: list[Any] | None = None  # of a JSON file to predict for, in place of columns
    places: Array | None = None  # each row's number on its page, if it has one
    page: Page = field(default_factory=Page)

    def __len__(self) -> int:
        return len(self.columns[0] if self.columns else self.rows or ())

    def take(self, rows: Array) -> Cells:
        """Some rows, in rising order, without what was noted about the page."""
        if len(rows) == len(self):
            return Cells(self.columns, self.reading, rows=self.rows)
        listed = None if self.rows is None else [self.rows[at] for at in rows.tolist()]
        return Cells([column.take(rows) for column in self.columns], self.reading, rows=listed)


def read_file(data: bytes, filename: str | None, options: ReadOptions, limits: Limits) -> Table:
    return typed_table(read_cells(data, filename, options, limits), options)


def read_rows(rows: list[Any], limits: Limits) -> Table:
    return typed_table(Cells(columns_of(rows, limits), Reading(format="json")), ReadOptions())


def typed_table(cells: Cells, options: ReadOptions) -> Table:
    if not cells.columns or not len(cells.columns[0]):
        raise no_rows()
    hints = Hints(options, delimiter=cells.reading.delimiter)
    columns, warnings = guess_types(cells.columns, hints)
    decimal = options.decimal or hints.learn(columns).decimal
    reading = cells.reading.model_copy(update={"decimal": decimal})
    summary = summarize(columns, reading, cells.warnings + warnings)
    return Table({column.name: column for column in columns}, summary, cells.places)


def read_cells(
    data: bytes,
    filename: str | None,
    options: ReadOptions,
    limits: Limits,
    expected: Collection[str] | None = None,
) -> Cells:
    """Read a file by what it holds: names mislead, and serve only to pick the error message.

    `expected` are the columns of the model that is to answer for the file, if one is.
    """
    if options.date_format is not None:
        dates.check_format(options.date_format)
    suffix = PurePath(filename or "").suffix.lower()
    if data.startswith(_PARQUET):
        return Cells(binary.read_parquet(data, limits), Reading(format="parquet"))
    if data.startswith((_ZIP + b"\3\4", _ZIP + b"\5\6")):
        members = binary.archive_members(data, limits)
        if members and all(member.endswith(".npy") for member in members):
            return Cells(binary.read_npz(data, limits), Reading(format="npz"))
        if not any(member.startswith("xl/") or member == "content.xml" for member in members):
            raise _unsupported("a zip archive")
        return _workbook(data, options, limits, expected)
    if data.startswith(_OLD_WORKBOOK):
        return _workbook(data, options, limits, expected)
    for signature, kind in _OTHER_FORMATS.items():
        if data.startswith(signature):
            raise _unsupported(kind)

    text, encoding = _decode(data, options.encoding)
    if not text or text.isspace():
        raise no_rows()
    for start, kind in _OTHER_TEXTS.items():
        if options.separator is None and re.match(start, text[:_LOOKED_AT]):
            raise _unsupported(kind)
    warnings = []
    if options.encoding is None and encoding == "cp1252":
        detail = (
            "The file is not Unicode, so its encoding is a guess: Windows-1252. If letters look "
            "wrong, name it, as in `encoding=cp1250`."
        )
        warnings.append(Notice(code="encoding_guessed", detail=detail))
    if _JSON_START.match(text) or suffix in _JSON_SUFFIXES:
        check_json(text.encode(errors="replace"), limits)
        rows, kind = parse_json(text)
        reading = Reading(format=kind, encoding=encoding)
        if expected is not None:
            return Cells([], reading, warnings, rows)
        return Cells(columns_of(rows, limits), reading, warnings)
    if suffix in (".parquet", ".npz") or "\0" in text[:4]:
        raise Problem("unreadable_file", "The file is damaged, or in another `encoding`.")
    columns, header, delimiter, is_written, page = read_delimited(text, options, limits, expected)
    columns, places, about_page = tidy(columns, header, expected, is_written)
    reading = Reading(
        format="csv", encoding=encoding, delimiter=delimiter, skipped_rows=header.skipped_rows
    )
    return Cells(columns, reading, warnings + about_page, places=places, page=page)


def _workbook(
    data: bytes, options: ReadOptions, limits: Limits, expected: Collection[str] | None
) -> Cells:
    columns, header, sheet, about_sheets = binary.read_workbook(data, options, limits, expected)
    columns, places, warnings = tidy(columns, header, expected, np.ones(len(columns[0]), bool))
    reading = Reading(format="xlsx", sheet=sheet, skipped_rows=header.skipped_rows)
    page = Page(first_place=header.first_data_row + 1)
    return Cells(columns, reading, about_sheets + warnings, places=places, page=page)


def _unsupported(kind: str) -> Problem:
    detail = f"The file is {kind}. Send CSV, TSV, xlsx, Parquet, JSON, JSON Lines or npz."
    return Problem("unsupported_format", detail)


def _decode(data: bytes, encoding: str | None) -> tuple[str, str]:
    if encoding is None:
        # The first that fits. Guessing by what looks likelier takes some UTF-8 for Windows-1252.
        found = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"])
        text, name = found.unicode_markup or "", found.original_encoding or ""
        if text and (name not in _ENCODINGS or found.contains_replacement_characters):
            detail = "The file is not UTF-8, UTF-16 or Windows-1252 text. Name its `encoding`."
            raise Problem("unreadable_file", detail, field="encoding")
        return text, name
    try:
        return data.decode(encoding).removeprefix("\N{BYTE ORDER MARK}"), encoding
    except (LookupError, ValueError) as error:
        detail = f"The file cannot be read with the encoding {encoding!r}: {error}."
        raise Problem("invalid_option", detail, field="encoding") from error
