"""Free text as the set of its hashed n-grams."""

import zlib
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
import polars as pl
from pydantic import Field, PositiveInt, model_validator

from epochal.features import steps
from epochal.features.broken_input import GapShare, check_gaps
from epochal.features.scaling import thin_out
from epochal.features.schema import Columns, scalars
from epochal.memory import reserve, stop_if_abandoned
from epochal.problems import Notice
from epochal.tables.columns import Array, Scalars, starts
from gpu_engine import Definition

SLOTS = 1024  # where no embedding reads the text
MOST_IN_A_ROW = 512
_TOKEN = r"[\p{Han}\p{Hiragana}\p{Katakana}]|[\w--\p{Han}\p{Hiragana}\p{Katakana}]+|\S"
_STEM = 4
_PAIR_FACTOR = 0x9E3779B1
_FEWEST_ROWS_TO_PRUNE = 200
_BLOCK_BYTES = 2**19
_GROWTH = 80  # from a byte of text to the working arrays of its n-grams
_COUNTED_HASH_BYTES = 32


class Text(Definition):
    """The `known` n-grams that a row has: their places from 1, or with `slots` a vector of them."""

    type: Literal["text"] = "text"
    column: str
    known: list[Annotated[int, Field(ge=0, lt=2**32)]] = Field(min_length=1)
    slots: PositiveInt | None
    gap_share: GapShare | None = None

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if (np.diff(self.known) <= 0).any():
            raise ValueError("the known hashes must rise")
        return self

    @classmethod
    def fit(cls, column: Scalars, rows: Array, vocabulary: int | None = None) -> Self:
        """Keep the commonest n-grams. With `vocabulary`, as many as that embedding has room for."""
        sample = column.take(thin_out(rows, 100))
        found, count = [], 0
        for block in _blocks(sample):
            found.append(_ngrams(block)[1].astype(np.uint32))
            reserve(_COUNTED_HASH_BYTES * (count := count + len(found[-1])), "Counting the words")
        hashes, counts = np.unique(np.concatenate(found), return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[: (vocabulary or 8 * SLOTS) - 1]
        if len(rows) >= _FEWEST_ROWS_TO_PRUNE:  # a hash seen in one row only memorises that row
            commonest = commonest[counts[commonest] > 1]
        known = np.sort(hashes[commonest]).tolist() or [0]
        slots = None if vocabulary else min(len(known), SLOTS)
        gap_share = float(_gaps(column)[rows].mean())
        return cls(column=column.name, known=known, slots=slots, gap_share=gap_share)

    @property
    def columns(self) -> list[str]:
        return [self.column]

    @property
    def width(self) -> int:
        return self.slots or min(len(self.known), MOST_IN_A_ROW)

    @cached_property
    def _known(self) -> Array:
        return np.array(self.known)

    @property
    def usual_gaps(self) -> list[float | None]:
        return [self.gap_share]

    def check(self, columns: Columns) -> list[Notice]:
        return check_gaps(self.column, _gaps(scalars(columns, self.column)), self.gap_share)

    def encode(self, columns: Columns) -> list[Array]:
        column, start = scalars(columns, self.column), 0
        bag = np.zeros((len(column), self.width), np.float32)
        for rows, places, counts in map(self._find, _blocks(column)):
            np.add.at(bag, (start + rows, places % self.width), counts[rows] ** -0.5)
            start += len(counts)
        return [bag]

    def encode_indices(self, columns: Columns) -> tuple[Array, Array]:
        """Return padded places and their number in each row. A row with none has one 0."""
        parts = map(self._indices, _blocks(scalars(columns, self.column)))
        indices, lengths = map(np.concatenate, zip(*parts, strict=True))
        return steps.pad(indices, lengths), lengths

    def _indices(self, column: Scalars) -> tuple[Array, Array]:
        rows, places, counts = self._find(column)
        # They are in the order of their hashes, so the first are a sample of the whole text.
        places = places[np.arange(len(rows)) - starts(counts)[rows] < MOST_IN_A_ROW]
        counts = np.minimum(counts, MOST_IN_A_ROW)
        indices = np.insert(places + 1, starts(counts)[counts == 0], 0).astype(np.float32)
        return indices, np.maximum(counts, 1)

    def _find(self, column: Scalars) -> tuple[Array, Array, Array]:
        rows, hashes = _ngrams(column)
        places = np.searchsorted(self._known, hashes) % len(self.known)
        is_known = self._known[places] == hashes
        rows = rows[is_known]
        return rows, places[is_known], np.bincount(rows, minlength=len(column))


def _gaps(column: Scalars) -> Array:
    if column.text is None:
        return np.asarray(np.isnan(column.numbers()))
    return (column.text.fill_null("") == "").to_numpy()


def _blocks(column: Scalars) -> Iterator[Scalars]:
    """Runs of rows with about as much text each, since its n-grams take many times its room."""
    text = (column := column.with_text()).written()
    sizes = text.cast(pl.String).str.len_bytes().fill_null(0).to_numpy().astype(np.int64)
    cuts = 1 + np.flatnonzero(np.diff(starts(sizes) // _BLOCK_BYTES))
    for rows in np.split(np.arange(len(column)), cuts):
        stop_if_abandoned()
        reserve(_GROWTH * int(sizes[rows].sum()), "Reading the words")
        yield column.take(rows) if len(cuts) else column


def _ngrams(column: Scalars) -> tuple[Array, Array]:
    """Each row's distinct tokens, stems and pairs of tokens, as rising (row, hash)."""
    codes, labels = column.labels()
    cells = pl.Series(labels, dtype=pl.String).gather(codes)
    by_row = cells.str.normalize("NFKC").str.to_lowercase().str.extract_all(_TOKEN)
    rows = np.repeat(np.arange(len(cells)), by_row.list.len().to_numpy())
    codes, labels = Scalars("", "text", text=by_row.explode().drop_nulls()).labels()
    tokens = pl.Series(labels, dtype=pl.String)
    # With digits as 0, all telephone numbers are alike, as are all prices.
    shapes = tokens.str.replace_all(r"\d", "0")
    stems = "~" + shapes.str.head(_STEM)
    words, forms, beginnings = (_hashes(each)[codes] for each in (tokens, shapes, stems))
    follows = rows[:-1] == rows[1:]
    pairs = (forms[:-1] * np.uint32(_PAIR_FACTOR) + forms[1:])[follows]
    keys = np.concatenate([rows, rows, rows, rows[1:][follows]]) << 32
    keys |= np.concatenate([words, forms, beginnings, pairs])
    keys.sort()  # many times quicker than the hash table of np.unique
    is_new = np.ones(len(keys), bool)
    is_new[1:] = keys[1:] != keys[:-1]
    keys = keys[is_new]
    return keys >> 32, keys & 0xFFFFFFFF


def _hashes(tokens: pl.Series) -> Array:
    # Polars' own hash may change between its releases, and models must outlive those.
    return np.array([zlib.crc32(token.encode()) for token in tokens.to_list()], np.uint32)
