"""Answers for rows and for files. Both become columns, and from there take the same path."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from epochal.app.readers.pool import read_to_predict
from epochal.features import steps
from epochal.features.schema import Columns, bind, count_rows
from epochal.features.targets import Classes, Target, Task, Values
from epochal.inference.rows import RowReader
from epochal.kinds.brainjs.samples import check_numbers
from epochal.kinds.forecast.answers import Forecast, forecast
from epochal.limits import Limits
from epochal.model.document import TrainedModel
from epochal.problems import Notice, Problem
from epochal.tables import ReadOptions
from epochal.tables.columns import Array
from epochal.tables.inference import Hints
from epochal.tables.layout import no_rows

_ROW_LIMITS, ROW_HINTS = Limits(), Hints()
_ANSWERED_NUMBER_BYTES = 32  # as a float, and then as text
_BLOCKS_AT_ONCE = 2  # one is encoded while the other is in the network
_FORMULA = r"^[=+\-@\t\r]"


@dataclass(frozen=True)
class Answer:
    """With several targets, a row's prediction and its probabilities are objects by target."""

    task: Task
    targets: list[Target]
    decoded: list[Array]
    warnings: list[Notice]
    lengths: Array | None = None  # if `decoded` has an entry for each step

    @property
    def predictions(self) -> list[Any]:
        return self._by_target([target.answers(own) for target, own in self._parts])

    @property
    def probabilities(self) -> list[Any] | None:
        if self.task != "classification":
            return None
        return self._by_target(
            [_objects(target.names, own.tolist()) for target, own in self._parts]
        )

    @property
    def likely(self) -> list[Any] | None:
        """The key or place of each row's largest output, for a lone target that has several."""
        target, *others = self.targets
        if others or not isinstance(target, Values) or target.outputs == 1:
            return None
        places: list[int] = self.decoded[0].argmax(axis=1).tolist()
        return [target.keys[place] for place in places] if target.keys else places

    @property
    def _parts(self) -> list[tuple[Target, Array]]:
        return list(zip(self.targets, self.decoded, strict=True))

    def _by_target(self, columns: list[list[Any]]) -> list[Any]:
        if self.lengths is not None:
            columns = [steps.by_row(column, self.lengths) for column in columns]
        if len(columns) == 1:
            return columns[0]
        names = [target.column.name for target in self.targets]
        return _objects(names, list(zip(*columns, strict=True)))


def row_count(answer: Answer | Forecast) -> int:
    if isinstance(answer, Forecast):
        return len(answer.predictions)
    return len(answer.decoded[0] if answer.lengths is None else answer.lengths)


def _objects(names: list[str], rows: list[Any]) -> list[dict[str, Any]]:
    return [dict(zip(names, row, strict=True)) for row in rows]


def predict_rows(
    model: TrainedModel, rows: list[Any], limits: Limits = _ROW_LIMITS, hints: Hints = ROW_HINTS
) -> Answer | Forecast:
    file = model.file
    if not rows and not file.forecaster:
        empty = [np.empty((0, len(target.names))) for target in file.targets]
        return Answer(file.task, file.targets, empty, [])
    return predict_bound(model, RowReader(file.input_schema).read(rows, hints, limits), [], limits)


def predict_file(
    model: TrainedModel, data: bytes, filename: str | None, options: ReadOptions, limits: Limits
) -> Answer | Forecast:
    numbers = {column.name for column in model.file.input_schema if column.type == "number"}
    cells = read_to_predict(data, filename, options, limits, numbers)
    hints = Hints(options, delimiter=cells.reading.delimiter)
    if cells.rows:
        return predict_rows(model, cells.rows, limits, hints)
    if not cells.columns:
        raise no_rows()
    bound = bind(model.file.input_schema, {column.name: column for column in cells.columns}, hints)
    return predict_bound(model, bound, list(cells.warnings), limits)


def predict_bound(
    model: TrainedModel, columns: Columns, warnings: list[Notice], limits: Limits
) -> Answer | Forecast:
    if forecaster := model.file.forecaster:
        return forecast(model, forecaster, columns, warnings)
    return answer_bound(model, columns, warnings, limits)


@np.errstate(all="ignore")  # what overflows is refused by name
def answer_bound(
    model: TrainedModel, columns: Columns, warnings: list[Notice], limits: Limits
) -> Answer:
    """Answer for columns that were bound to the model's."""
    file = model.file
    if file.brainjs:
        check_numbers(columns[name] for name in file.feature_names)
    lengths = steps.lengths_of(columns[file.per_step]) if file.per_step else None
    decoded = _predict_in_blocks(model, columns, lengths, limits)
    warnings += file.preprocessing.check(columns)
    for own in decoded:
        if np.count_nonzero(np.isfinite(own)) < own.size:
            entry = int(np.isfinite(own).all(axis=1).argmin())
            row = 1 + (entry if lengths is None else steps.row_of(entry, lengths))
            detail = f"Row {row} has numbers so large that the network's answer overflows."
            raise Problem("out_of_range", detail, row=row)
    return Answer(file.task, file.targets, decoded, warnings, lengths)


def _predict_in_blocks(
    model: TrainedModel, columns: Columns, lengths: Array | None, limits: Limits
) -> list[Array]:
    preprocessing = model.file.preprocessing
    rows = count_rows(columns, preprocessing.columns[0].name)
    entries = rows if lengths is None else int(lengths.sum())
    outputs = sum(target.outputs for target in model.file.targets)
    limits.check_unpacked(_ANSWERED_NUMBER_BYTES * entries * outputs, "The answer")
    first, *others = blocks = preprocessing.blocks(columns, np.arange(rows))
    limits.check_unpacked(len(first) * preprocessing.row_bytes(columns), "Once encoded, the data")
    if not others:
        return model.predict(preprocessing.encode(columns))

    @np.errstate(all="ignore")
    def predict(block: Array) -> list[Array]:
        return model.predict(preprocessing.encode_rows(columns, block))

    with ThreadPoolExecutor(_BLOCKS_AT_ONCE) as pool:
        parts = list(pool.map(predict, blocks))
    return [np.concatenate(own) for own in zip(*parts, strict=True)]


def to_csv(model: TrainedModel, answer: Answer | Forecast) -> bytes:
    """One line a row: `prediction`, and `probability_CLASS`; with several targets, their names."""
    if isinstance(answer, Forecast):
        steps_ahead = pl.DataFrame(answer.predictions, infer_schema_length=None)
        texts = [_inert(column) for column in steps_ahead if column.dtype == pl.String]
        return steps_ahead.with_columns(texts).write_csv().encode()
    table: list[tuple[str, pl.Series]] = []
    if answer.lengths is not None:  # one line a step
        rows, places = np.nonzero(steps.real(answer.lengths))
        table += [("row", pl.Series(rows + 1)), ("step", pl.Series(places + 1))]
    several = len(model.file.targets) > 1
    for target, decoded in zip(model.file.targets, answer.decoded, strict=True):
        name = target.column.name if several else "prediction"
        if isinstance(target, Classes):
            labels = pl.Series(target.names)
            is_text = any(isinstance(label, str) for label in target.classes)
            table.append((name, (_inert(labels) if is_text else labels)[decoded.argmax(axis=1)]))
            prefix = f"{name}_probability" if several else "probability"
            names = [f"{prefix}_{label}" for label in target.names]
        elif target.column.type in ("array", "keyed"):
            names = [f"{name}_{key}" for key in target.names]
        else:
            names = [name]
        table += zip(names, map(pl.Series, decoded.T), strict=True)
    header = pl.DataFrame([_inert(pl.Series([name for name, _ in table]))]).transpose()
    body = pl.DataFrame({str(at): cells for at, (_, cells) in enumerate(table)})
    return "".join(part.write_csv(include_header=False) for part in (header, body)).encode()


def _inert(text: pl.Series) -> pl.Series:
    """Keep a spreadsheet from running text as a formula."""
    return text.str.replace(_FORMULA, "'$0")
