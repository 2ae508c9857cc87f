"""Row fingerprints, by which a model knows the rows that it trained on.

They are stored in models, so a row must hash the same in every release and from every file format.
"""

import base64
import math
import zlib
from collections.abc import Iterable
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from epochal.features.scaling import CHUNK
from epochal.tables.columns import TEXT_TYPES, Array, Arrays, Column, Keyed, starts
from epochal.tables.spelling import label_key
from gpu_engine import Definition

MOST_KEPT, MOST_KEPT_ROUGHLY = 2**17, 2**11
ALL_ROWS = slice(None)
_ROUGH_STEP = 2**19  # of a float32: four bits of mantissa remain
_LARGEST = 2**32 - 1
_TOLERATED_OVERLAP = 0.02


class LearntRows(Definition):
    """The fingerprints of a model's training rows, and of its ancestors'.

    Of many rows only the smallest are kept, which is a sample that other tables can be matched to.
    """

    fingerprints: str = Field(description="Rising little-endian uint32, as base64.")
    limit: int = Field(ge=0, le=_LARGEST, description="Larger fingerprints were not kept.")
    repeats: float = Field(ge=0, le=1, description="The share of rows that equal another.")
    is_complete: bool = Field(True, description="False if an ancestor's rows are unknown.")
    member_split: int | None = Field(
        None, description="A checksum of the table and of the rows that each member never saw."
    )
    roughly: LearntRows | None = Field(
        None, description="The same for features alone, with numbers rounded to about 5%."
    )

    @model_validator(mode="after")
    def _is_readable(self) -> Self:
        if len(base64.b64decode(self.fingerprints, validate=True)) % 4:
            raise ValueError("a fingerprint takes four bytes")
        return self

    @classmethod
    def of(
        cls,
        hashes: Array,
        rows: Array,
        ancestors: LearntRows | None = None,
        most: int | None = None,
    ) -> Self:
        """`hashes` are those of a whole table, of which `rows` were trained on."""
        kept, limit = _fingerprints(hashes)[rows], _LARGEST
        counts = np.unique(hashes[rows], return_counts=True)[1]
        repeats = float(counts[counts > 1].sum() / len(rows))
        if ancestors:
            kept, limit = np.concatenate([kept, ancestors._kept]), ancestors.limit
            repeats = max(repeats, ancestors.repeats)
        kept = np.unique(kept[kept <= limit])
        if len(kept) > (most := most or MOST_KEPT):
            kept, limit = kept[:most], int(kept[most - 1])
        text = base64.b64encode(kept.astype("<u4").tobytes()).decode()
        return cls(fingerprints=text, limit=limit, repeats=round(repeats, 4))

    @cached_property
    def _kept(self) -> Array:
        return np.frombuffer(base64.b64decode(self.fingerprints), "<u4")

    def may_include(self, hashes: Array) -> Array:
        """Which of a table's rows cannot be shown to be new."""
        fingerprints = _fingerprints(hashes)
        is_unknown = (fingerprints > self.limit) | (not self.is_complete)
        return np.asarray(is_unknown | np.isin(fingerprints, self._kept))

    def overlap(self, hashes: Array, among: Array | slice = ALL_ROWS) -> float:
        """The share of a table's rows that were learnt, or 0 if chance explains that many.

        Where columns have few values, a fresh row equals a learnt one about as often as the learnt
        rows equal each other (Good, 1953).
        """
        fingerprints = _fingerprints(hashes)[among]
        found = np.isin(fingerprints[fingerprints <= self.limit], self._kept)
        if not found.any():
            return 0
        share = float(found.mean())
        noise = 3 * math.sqrt(self.repeats * (1 - self.repeats) / len(found))
        is_same_table = share == 1 and len(found) == len(self._kept)
        return share if is_same_table or share > self.repeats + noise + _TOLERATED_OVERLAP else 0


def split_checksum(hashes: Array, member_masks: Array) -> int:
    return zlib.crc32(hashes.astype("<u8").tobytes() + np.packbits(member_masks).tobytes())


def hash_rows(columns: Iterable[Column], *, roughly: bool = False) -> Array:
    """A uint64 for each row. It does not depend on the columns' order."""
    hashes: Array = np.zeros(1, np.uint64)
    for column in columns:
        hashes = hashes + _mixed(_hash_cells(column, roughly) + _hash_labels([column.name]))
    return hashes


def _fingerprints(hashes: Array) -> Array:
    """Equal rows are numbered, so that further copies of a learnt row count as new rows."""
    order = np.argsort(hashes, kind="stable")
    ordered, copies = hashes[order], np.empty(len(hashes), np.uint64)
    copies[order] = np.arange(len(hashes)) - np.searchsorted(ordered, ordered)
    return (_mixed(hashes + copies) >> 32).astype(np.uint32)


def _hash_cells(column: Column, roughly: bool) -> Array:
    if isinstance(column, Keyed):
        return _hash_vectors(column.values, _hash_labels(column.keys), roughly)
    if isinstance(column, Arrays):
        places = np.arange(math.prod(column.values.shape[1:]), dtype=np.uint64)
        hashes = _hash_vectors(column.values, places, roughly)
        if column.lengths is None:
            return hashes
        firsts = starts(column.lengths)
        steps = np.arange(len(hashes)) - np.repeat(firsts, column.lengths)
        totals = np.cumulative_sum(_mixed(hashes + steps.astype(np.uint64)), include_initial=True)
        return np.asarray(totals[firsts + column.lengths] - totals[firsts])
    if column.type in TEXT_TYPES:
        codes, labels = column.labels()
        return np.asarray(_hash_labels(labels)[codes])
    if column.type == "datetime":
        return _bits(column.numbers(), np.float64)
    return _number_bits(column.numbers(), roughly)


def _hash_labels(labels: list[str]) -> Array:
    keys = (label_key(label).encode(errors="replace") for label in labels)
    return np.fromiter(map(zlib.crc32, keys), np.uint64, len(labels))


def _hash_vectors(values: Array, places: Array, roughly: bool) -> Array:
    """A zero adds nothing, so it hashes as an absent key does."""
    factors, hashes = _mixed(places + 1) | 1, np.empty(len(values), np.uint64)
    size = max(1, CHUNK // len(places))
    for start in range(0, len(values), size):
        block = _number_bits(values[start : start + size], roughly)
        hashes[start : start + size] = block.reshape(len(block), -1) @ factors
    return hashes


def _number_bits(values: Array, roughly: bool) -> Array:
    bits = _bits(values, np.float32)
    return (bits + _ROUGH_STEP // 2) // _ROUGH_STEP if roughly else bits


@np.errstate(over="ignore")
def _bits(values: Array, precision: type[np.floating]) -> Array:
    """float32 is what a network sees, and forgives the last digits that a spreadsheet drops."""
    numbers = values.astype(precision) + 0  # adding 0 clears -0
    numbers[np.isnan(numbers)] = np.inf
    return numbers.view(f"u{numbers.itemsize}").astype(np.uint64)


def _mixed(x: Array) -> Array:
    """SplitMix64's finaliser."""
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9
    x = (x ^ x >> 27) * 0x94D049BB133111EB
    return np.asarray(x ^ x >> 31)
