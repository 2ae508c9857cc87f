"""Each held-out row's answer, beside its place in the file and its target."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import polars as pl

from epochal.evaluation.held_out import HeldOut
from epochal.evaluation.report import as_answer
from epochal.inference.answers import Answer, RowAnswer
from epochal.model.document import ModelFile
from epochal.model.tensors import Outputs
from epochal.problems import Notice
from epochal.tables import Table
from epochal.tables.columns import Array


@dataclass(frozen=True)
class HeldOutAnswer(Answer):
    places: Array
    expected: RowAnswer
    predicted: RowAnswer
    warnings: list[Notice]

    @classmethod
    def of(cls, held_out: HeldOut, table: Table) -> Self:
        """`table` is the one that the rows are from."""
        file, rows = held_out.model.file, held_out.rows
        decoded = held_out.predict(rows.inputs(file.preprocessing), rows.indices)
        return cls(
            rows.indices + 1 if table.places is None else table.places[rows.indices],
            as_answer(file.task, file.targets, rows.truths, rows.lengths),
            RowAnswer(file.task, file.targets, decoded, [], rows.lengths),
            [notice for notice in file.warnings if notice.code == "scored_on_sample"],
        )

    def __len__(self) -> int:
        return len(self.places)

    @property
    def line(self) -> Literal["row", "step"]:
        return self.predicted.line

    def parts(self) -> list[HeldOutAnswer]:
        expected, predicted = self.expected.parts(), self.predicted.parts()
        places = np.split(self.places, np.cumsum(list(map(len, predicted)))[:-1])
        return [HeldOutAnswer(*each, []) for each in zip(places, expected, predicted, strict=True)]

    def to_lists(self) -> dict[str, list[Any]]:
        known = {"rows": self.places.tolist(), "expected": self.expected.predictions}
        return known | self.predicted.to_lists()

    def to_tensors(self, file: ModelFile) -> Outputs:
        return self.predicted.to_tensors(file)

    def columns(self, for_csv: bool) -> list[pl.Series]:
        predicted, lengths = self.predicted, self.predicted.lengths
        places = self.places if lengths is None else np.repeat(self.places, lengths)
        return [
            pl.Series("row", places),
            *predicted.step_columns()[1:],
            *self.expected.target_columns(for_csv, known_as="expected"),
            *predicted.target_columns(for_csv),
        ]
