"""A model's answer, in the forms in which it is given: lists, Arrow, CSV and tensors."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from io import BytesIO
from typing import IO, TYPE_CHECKING, Any, Literal, Self

import numpy as np
import polars as pl
from pydantic_core import to_json

from epochal.features import steps
from epochal.features.schema import Columns
from epochal.features.targets import Classes, Target, Task
from epochal.memory import reserve, stop_if_abandoned
from epochal.model.document import ModelFile
from epochal.model.tensors import Outputs, target_tensors, typed_labels
from epochal.problems import Notice
from epochal.tables.columns import Array
from epochal.tables.values import as_text
from gpu_engine import Examples

if TYPE_CHECKING:
    import pyarrow as pa

_FORMULA = r"^[=+\-@\t\r]"
_NUMBERS_A_PART, _LISTED_NUMBER_BYTES = 2**13, 200
_CELLS_A_WRITE = 2**18


class Answer(ABC):
    warnings: list[Notice]
    inputs: Columns | None = None  # the rows that were answered, as the model read them

    @abstractmethod
    def __len__(self) -> int:
        """How many rows, or steps of a forecast, were answered."""

    @property
    @abstractmethod
    def line(self) -> Literal["row", "step", "future"]:
        """What a line of its table answers for: a row, a step of a row, or a time to come."""

    @abstractmethod
    def to_lists(self) -> dict[str, list[Any]]:
        """The lists of the JSON answer, by name."""

    @abstractmethod
    def to_tensors(self, file: ModelFile) -> Outputs:
        """The outputs of the Open Inference Protocol."""

    @abstractmethod
    def columns(self, for_csv: bool) -> list[pl.Series]:
        """The answer as a table. For CSV, labels and times are text that is safe to open."""

    def parts(self) -> Sequence[Answer]:
        """Runs of its rows that are small even as lists."""
        return [self]

    def to_arrow(self) -> pa.Table:
        """The schema's metadata has `line`, and `warnings` as JSON."""
        # Plain strings, and not string views, which many readers of Arrow lack.
        table = _frame(self.columns(for_csv=False)).to_arrow(compat_level=pl.CompatLevel.oldest())
        return table.replace_schema_metadata(
            {"line": self.line, "warnings": to_json(self.warnings)}
        )

    def write_csv(self, file: IO[bytes]) -> None:
        body = _frame(self.columns(for_csv=True))
        header = pl.DataFrame([inert(pl.Series(body.columns))]).transpose()
        for part in (header, *body.iter_slices(1 + _CELLS_A_WRITE // body.width)):
            stop_if_abandoned()
            file.write(part.write_csv(include_header=False).encode())

    def to_csv(self) -> bytes:
        self.write_csv(file := BytesIO())
        return file.getvalue()


class Addition(ABC):
    """Further numbers for each line of an answer, such as its interval."""

    name: str  # of its list in JSON
    width: int

    @abstractmethod
    def compute(self, examples: Examples, decoded: list[Array]) -> Array:
        """[lines, width] for these rows, which were given these answers."""

    @abstractmethod
    def to_list(self, answer: RowAnswer, values: Array) -> list[Any]:
        """An entry for each row."""

    @abstractmethod
    def column_names(self) -> list[str]:
        """One for each of its numbers."""


@dataclass(frozen=True)
class RowAnswer(Answer):
    """With several targets, a row's prediction and its probabilities are objects by target."""

    task: Task
    targets: list[Target]
    decoded: list[Array]
    warnings: list[Notice]
    lengths: Array | None = None  # if `decoded` has an entry for each step
    inputs: Columns | None = None
    additions: Mapping[Addition, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.decoded[0] if self.lengths is None else self.lengths)

    @property
    def line(self) -> Literal["row", "step"]:
        return "row" if self.lengths is None else "step"

    @property
    def predictions(self) -> list[Any]:
        return self.by_target([target.answers(values) for target, values in self._parts])

    @property
    def probabilities(self) -> list[Any] | None:
        if self.task != "classification":
            return None
        return self.by_target(
            [_objects(target.names, values.tolist()) for target, values in self._parts]
        )

    def parts(self) -> list[Self]:
        numbers = sum(values.size for values in self._numbers)
        reserve(_LISTED_NUMBER_BYTES * min(numbers, _NUMBERS_A_PART), "The answer as JSON")
        if numbers <= _NUMBERS_A_PART:
            return [self]
        size = max(1, len(self) * _NUMBERS_A_PART // numbers)
        parts, first = [], 0
        for start in range(0, len(self), size):
            lengths = None if self.lengths is None else self.lengths[start : start + size]
            entries = slice(first, first + (size if lengths is None else int(lengths.sum())))
            decoded, first = [values[entries] for values in self.decoded], entries.stop
            added = {addition: values[entries] for addition, values in self.additions.items()}
            parts.append(replace(self, decoded=decoded, lengths=lengths, additions=added))
        return parts

    def to_lists(self) -> dict[str, list[Any]]:
        lists = {"predictions": self.predictions}
        if (probabilities := self.probabilities) is not None:
            lists["probabilities"] = probabilities
        for addition, values in self.additions.items():
            lists[addition.name] = addition.to_list(self, values)
        return lists

    def to_tensors(self, file: ModelFile) -> Outputs:
        outputs = []
        for target, values in self._parts:
            arrays = [values]
            if isinstance(target, Classes):
                arrays.insert(0, typed_labels(target)[target.choose(values)])
            for spec, array in zip(target_tensors(file, target), arrays, strict=True):
                array = array.reshape(len(array), *spec.shape[2 if file.per_step else 1 :])
                outputs.append((spec, _by_row(array, self.lengths) if file.per_step else array))
        return outputs

    def columns(self, for_csv: bool) -> list[pl.Series]:
        """`prediction` and `probability_CLASS` or, with several targets, their own names."""
        reserve(sum(values.nbytes for values in self._numbers), "The answer as a table")
        table = self.step_columns() + self.target_columns(for_csv)
        for addition, values in self.additions.items():
            table += map(pl.Series, addition.column_names(), values.T, strict=True)
        return table

    def step_columns(self) -> list[pl.Series]:
        """`row` and `step`, if there is a line for each step."""
        if self.lengths is None:
            return []
        rows, places = np.nonzero(steps.real(self.lengths))
        return [pl.Series("row", rows + 1), pl.Series("step", places + 1)]

    def target_columns(self, for_csv: bool, known_as: str | None = None) -> list[pl.Series]:
        """With `known_as`, these are true values under that name, and have no probabilities."""
        table = []
        several = len(self.targets) > 1
        for target, values in self._parts:
            name = target.column.name if several else "prediction"
            if known_as:
                name = f"{name}_{known_as}" if several else known_as
            if isinstance(target, Classes) or target.are_tags:
                table.append(_chosen(target, values, for_csv).alias(name))
                if known_as:
                    continue
                prefix = f"{name}_probability" if several else "probability"
                names = [f"{prefix}_{label}" for label in target.names]
            elif target.column.type in ("array", "keyed"):
                names = [f"{name}_{key}" for key in target.names]
            else:
                names = [name]
            table += map(pl.Series, names, values.T, strict=True)
        return table

    @property
    def _numbers(self) -> list[Array]:
        return [*self.decoded, *self.additions.values()]

    @property
    def _parts(self) -> list[tuple[Target, Array]]:
        return list(zip(self.targets, self.decoded, strict=True))

    def by_target(self, columns: list[list[Any]]) -> list[Any]:
        if self.lengths is not None:
            columns = [steps.by_row(column, self.lengths) for column in columns]
        if len(columns) == 1:
            return columns[0]
        names = [target.column.name for target in self.targets]
        return _objects(names, list(zip(*columns, strict=True)))


def inert(text: pl.Series) -> pl.Series:
    """Keep a spreadsheet from running text as a formula."""
    return text.str.replace(_FORMULA, "'$0")


def _objects(names: list[str], rows: list[Any]) -> list[dict[str, Any]]:
    return [dict(zip(names, row, strict=True)) for row in rows]


def _chosen(target: Target, decoded: Array, for_csv: bool) -> pl.Series:
    """Each row's label, or its list of tags, which in CSV is JSON."""
    if isinstance(target, Classes):
        return _labels(target, for_csv)[target.choose(decoded)]
    lists = [
        tags
        for part in np.array_split(decoded, 1 + decoded.size // _NUMBERS_A_PART)
        for tags in target.answers(part)
    ]
    if for_csv:
        return pl.Series(list(map(as_text, lists)), dtype=pl.String)
    return pl.Series(lists, dtype=pl.List(pl.String))


def _labels(target: Classes, for_csv: bool) -> pl.Series:
    if not for_csv:
        return pl.Series(typed_labels(target).tolist())
    is_text = any(isinstance(label, str) for label in target.classes)
    return inert(pl.Series(target.names)) if is_text else pl.Series(target.names)


def _frame(columns: list[pl.Series]) -> pl.DataFrame:
    """Targets such as `a` and `a_0` can lead to one name twice. The later gets an underscore."""
    by_name: dict[str, pl.Series] = {}
    for column in columns:
        name = column.name
        while name in by_name:
            name += "_"
        by_name[name] = column
    return pl.DataFrame(by_name)


def _by_row(entries: Array, lengths: Array | None) -> Array:
    """[rows, steps, ...]. Past a row's end is NaN, the empty string or 0."""
    if lengths is None:  # there are no rows
        return entries[:, None]
    padded = steps.pad(entries, lengths)
    padded[~steps.real(lengths)] = {"f": np.nan, "O": ""}.get(entries.dtype.kind, 0)
    return padded
