"""Tensors as a model's columns. `epochal.model.tensors` names them."""

import math

import numpy as np

from epochal.features.schema import ColumnSchema, bind
from epochal.inference.answers import Answer
from epochal.inference.rows import effort
from epochal.limits import Limits
from epochal.model.document import ModelFile, TrainedModel
from epochal.model.tensors import keys_of
from epochal.pipeline import ROW_HINTS, predict_bound, predict_rows
from epochal.problems import Notice, Problem
from epochal.tables.columns import Array, Arrays, Column, Keyed, Scalars
from epochal.tables.matching import require_columns
from epochal.tables.spelling import quote
from epochal.tables.values import from_array, from_values
from gpu_engine import WouldBlock


def predict_tensors(
    model: TrainedModel, tensors: dict[str, Array], limits: Limits, most_effort: float = math.inf
) -> Answer:
    """Raises `WouldBlock` if reading the tensors would cost more than allowed."""
    schema = model.file.input_schema
    names = require_columns([wanted.name for wanted in schema], tensors)
    given = {wanted.name: tensors[names[wanted.name]] for wanted in schema}
    (first_name, first), *others = given.items()
    for name, array in others:
        if len(array) != len(first):
            detail = (
                f"The input {quote(name)} has {len(array):,} rows, and {quote(first_name)} has "
                f"{len(first):,}. The first axis is the rows."
            )
            raise Problem("invalid_tensor", detail, column=name)
    if not len(first):
        return predict_rows(model, [], limits)
    if effort(each for each in schema if _needs_reading(each, given[each.name])) > most_effort:
        raise WouldBlock
    columns = {each.name: _column(model.file, each, given[each.name], limits) for each in schema}
    warnings: list[Notice] = []
    return predict_bound(model, bind(schema, columns, ROW_HINTS, warnings), warnings, limits)


def _needs_reading(wanted: ColumnSchema, array: Array) -> bool:
    return array.dtype.kind in "Ob" or wanted.type in ("category", "text", "tags", "boolean")


def _column(file: ModelFile, wanted: ColumnSchema, array: Array, limits: Limits) -> Column:
    name, is_text = wanted.name, array.dtype == object
    if wanted.type not in ("array", "keyed"):
        array = _as_rows_of(1, array, name)[:, 0]
    elif is_text:
        detail = f"The input {quote(name)} is BYTES, and the model needs numbers."
        raise Problem("wrong_column_type", detail, column=name)
    elif wanted.type == "keyed":
        keys = keys_of(file, name)
        return Keyed(name, _numbers(name, _as_rows_of(len(keys), array, name)), keys)
    elif array.ndim == 1:
        array = array[:, None]
    if is_text:
        return from_values(name, array.tolist(), limits)
    if wanted.type == "datetime":
        return Scalars(name, "datetime", _numbers(name, array[:, None])[:, 0])
    if wanted.shape and wanted.shape[0] is None:
        limits.check_sequence(array.shape[1], name)
        return _sequences(name, _numbers(name, array))
    return from_array(name, array)


def _as_rows_of(width: int, array: Array, name: str) -> Array:
    if array[0:1].size != width:
        detail = (
            f"The input {quote(name)} has the shape {list(array.shape)}, and the model needs "
            f"[rows, {width}]."
        )
        raise Problem("wrong_shape", detail, column=name)
    return array.reshape(-1, width)


def _numbers(name: str, array: Array) -> Array:
    column = from_array(name, array)  # which refuses what is not finite
    assert isinstance(column, Arrays)
    return column.values.astype(np.float64)


def _sequences(name: str, padded: Array) -> Arrays:
    """Each ends at its last step that is not all NaN."""
    is_given = ~np.asarray(np.isnan(padded).reshape(*padded.shape[:2], -1).all(axis=2))
    is_real = np.logical_or.accumulate(is_given[:, ::-1], axis=1)[:, ::-1]
    return Arrays(name, padded[is_real], is_real.sum(axis=1))
