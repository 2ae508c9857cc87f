"""Tags: a 1 for each that a row has."""

from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import Field

from epochal.features.schema import Columns, scalars
from epochal.problems import Notice
from epochal.tables.columns import Array, Scalars
from epochal.tables.levels import UNSEEN, LevelIndex, Levels, find_levels, label_at
from epochal.tables.spelling import quote
from epochal.tables.tags import each_tag
from gpu_engine import Definition

MOST_TAGS = 1_000


class Tags(Definition):
    """A gap is as a row without tags."""

    type: Literal["tags"] = "tags"
    column: str
    levels: list[str] = Field(min_length=1)
    match_case: bool = False

    @classmethod
    def fit(cls, column: Scalars, rows: Array) -> Self:
        found = find_tags(column.take(rows))
        levels = found.labels[:MOST_TAGS] or [""]
        return cls(column=column.name, levels=levels, match_case=found.match_case)

    @property
    def columns(self) -> list[str]:
        return [self.column]

    @property
    def width(self) -> int:
        return len(self.levels)

    @property
    def usual_gaps(self) -> list[float | None]:
        return [None]

    @cached_property
    def index(self) -> LevelIndex:
        return LevelIndex(self.levels, self.match_case)

    def check(self, columns: Columns) -> list[Notice]:
        if not (unseen := self.first_unseen(scalars(columns, self.column))):
            return []
        detail = (
            f"Row {unseen[0]}, column {quote(self.column)}: {quote(unseen[1])} is not one of the "
            "tags that the model learnt. Such tags are ignored."
        )
        return [Notice(code="unseen_category", detail=detail, column=self.column)]

    def first_unseen(self, column: Scalars) -> tuple[int, str] | None:
        """Its row, from 1, and its spelling."""
        tags, rows, _ = each_tag(column)
        unseen = np.flatnonzero(self.index.look_up(tags) == UNSEEN)
        return (int(rows[unseen[0]]) + 1, label_at(tags, int(unseen[0]))) if len(unseen) else None

    def encode(self, columns: Columns, gap: float = 0) -> list[Array]:
        tags, rows, is_gap = each_tag(scalars(columns, self.column))
        places, flags = self.index.look_up(tags), np.zeros((len(is_gap), self.width), np.float32)
        flags[rows[places >= 0], places[places >= 0]] = 1
        flags[is_gap] = gap
        return [flags]


def find_tags(column: Scalars) -> Levels:
    return find_levels(each_tag(column)[0])
