"""Several tables as one, the rows of each after those of the one before.

Each was typed by itself, so the same column may have been read in several ways.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import polars as pl

from epochal.features.schema import ColumnSchema, as_sequences, bind
from epochal.limits import Limits
from epochal.planning.selection import hints_of
from epochal.problems import Notice, Problem
from epochal.spec.job import JobSpec
from epochal.tables import ColumnSummary, Table
from epochal.tables.columns import Array, Arrays, Column, ColumnType, Keyed, Scalars
from epochal.tables.gaps import blank_out
from epochal.tables.hints import Hints
from epochal.tables.ids import is_index_name
from epochal.tables.inference import guess_types
from epochal.tables.matching import find_name, match_columns
from epochal.tables.options import Reading
from epochal.tables.retyping import declare
from epochal.tables.spelling import quote
from epochal.tables.summary import summarize, summarize_column
from epochal.tables.values import MOST_CODES

_LABELS = {"category", "text"}

Parts = dict[str, Column]  # one column of each table, by what the user calls that table


def stack(tables: dict[str, Table], spec: JobSpec, limits: Limits) -> Table:
    """The keys name the tables in messages. A column that the job may use must be in them all."""
    if len(tables) == 1:
        return next(iter(tables.values()))
    rows = sum(table.rows for table in tables.values())
    columns: list[Column] = []
    warnings = [
        notice.model_copy(update={"detail": f"In {label}: {notice.detail}"})
        for label, table in tables.items()
        for notice in table.summary.warnings
    ]
    for name, parts in _matched(tables).items():
        if find_name(name, spec.ignore):
            columns.append(Scalars(name, "number", np.full(rows, np.nan)))
        elif len(parts) == len(tables) and _is_unused_index(name, parts, spec):
            # Numbers that start again in each table would pass for a feature.
            columns.append(Scalars(name, "number", np.arange(rows, dtype=np.float64)))
        elif len(parts) == len(tables):
            declared = spec.columns.get(find_name(name, spec.columns) or "")
            columns.append(_joined(name, parts, tables, declared, warnings, limits))
        elif _may_use(spec, name):
            lacking = next(label for label in tables if label not in parts)
            raise _mismatch(name, f"is in {next(iter(parts))}, and not in {lacking}")
    if not columns:
        raise Problem("mismatched_datasets", "The datasets share no column.", field="dataset")
    summary = summarize(columns, _common_reading(tables.values()), warnings)
    return Table({column.name: column for column in columns}, summary)


def _matched(tables: dict[str, Table]) -> dict[str, Parts]:
    """Each column under the first spelling of its name."""
    columns: dict[str, Parts] = {}
    for label, table in tables.items():
        first_names = {here: name for name, here in match_columns(columns, table.columns).items()}
        for here, column in table.columns.items():
            name = first_names.get(here, here)
            columns.setdefault(name, {})[label] = replace(column, name=name)
    return columns


def _may_use(spec: JobSpec, name: str) -> bool:
    return (spec.features is None and spec.from_model is None) or _is_named(spec, name)


def _is_named(spec: JobSpec, name: str) -> bool:
    targets = [spec.target] if isinstance(spec.target, str) else spec.target or []
    others = filter(None, [spec.weight, spec.training.split_by])
    return find_name(name, [*targets, *(spec.features or ()), *spec.columns, *others]) is not None


def _is_unused_index(name: str, parts: Parts, spec: JobSpec) -> bool:
    if not is_index_name(name) or spec.forecast or spec.from_model or _is_named(spec, name):
        return False
    return all(
        isinstance(part, Scalars) and part.type == "number" and (np.diff(part.numbers()) > 0).all()
        for part in parts.values()
    )


def _common_reading(tables: Collection[Table]) -> Reading:
    first, *others = (table.summary.reading for table in tables)
    marks = {reading.decimal for reading in (first, *others)} - {None}
    return first.model_copy(update={"decimal": marks.pop() if len(marks) == 1 else None})


def _joined(
    name: str,
    parts: Parts,
    tables: dict[str, Table],
    declared: ColumnType | None,
    warnings: list[Notice],
    limits: Limits,
) -> Column:
    if declared in ("tags", "array"):  # each table's lists may have been taken for the other
        parts = {label: _as_lists(part, declared) for label, part in parts.items()}
    summaries = {label: summarize_column(part, []) for label, part in parts.items()}
    # A column without values says nothing about its type.
    typed = {label: part for label, part in parts.items() if summaries[label].missing < len(part)}
    typed = typed or parts
    if not declared and any(part.type == "tags" for part in typed.values()):
        typed = {label: part for label, part in typed.items() if not _are_empty_lists(part)}
        if any(part.type != "tags" for part in typed.values()):
            raise _other_types(name, typed, "give it one type in the job's `columns`")
    if len({type(part) for part in typed.values()}) > 1:
        raise _other_types(name, typed)
    if len(types := {part.type for part in typed.values()}) > 1 and types != _LABELS:
        column = _typed_anew(cast(list[Scalars], list(parts.values())), warnings)
        if column.type in _LABELS and any(map(_are_amounts, summaries.values())) and not declared:
            raise _other_types(name, typed, "give it one type in the job's `columns`")
        return column
    schema = _common_schema(name, typed)
    alike = [bind([schema], {name: parts[label]}, hints_of(tables[label]))[name] for label in parts]
    if schema.type == "array":
        return _joined_arrays(cast(list[Arrays], alike))
    if schema.type == "keyed":
        return _joined_keyed(cast(list[Keyed], alike), limits)
    return _joined_scalars(cast(list[Scalars], alike))


def _as_lists(part: Column, wanted: ColumnType) -> Column:
    if wanted == "array" and part.type != "tags":
        return part
    return declare(part, wanted, Hints(), [])


def _are_empty_lists(part: Column) -> bool:
    return isinstance(part, Scalars) and part.text is not None and bool((part.text == "[]").all())


def _common_schema(name: str, parts: Parts) -> ColumnSchema:
    schemas = {label: ColumnSchema.of(part) for label, part in parts.items()}
    units = {each.notation.unit: label for label, each in schemas.items() if each.notation.unit}
    if len(units) > 1:
        found = " and ".join(f"{quote(unit)} in {label}" for unit, label in units.items())
        raise _mismatch(name, f"has the unit {found}", "convert it")
    shapes = {each.shape: label for label, each in schemas.items() if each.shape}
    if len({shape[1:] for shape in shapes}) > 1:
        found = " and ".join(f"{list(shape)} in {label}" for shape, label in shapes.items())
        raise _mismatch(name, f"has the shape {found}")
    schema = schemas[max(parts, key=lambda label: len(parts[label]))]  # the best guess of its type
    # What was a gap in one table has been blanked there, and may be a value in another.
    changes = {"notation": schema.notation.but(gaps=(), missing=())}
    if schema.shape and len(shapes) > 1:
        return schema.model_copy(update=changes | {"shape": (None, *schema.shape[1:])})
    return schema.model_copy(update=changes)


def _are_amounts(summary: ColumnSummary) -> bool:
    return summary.type in ("number", "datetime") and (summary.distinct or 0) > MOST_CODES


def _typed_anew(parts: list[Scalars], warnings: list[Notice]) -> Column:
    """As if the cells had come in one file."""
    (column,), found = guess_types([Scalars(parts[0].name, "text", text=_texts(parts))], Hints())
    warnings += found
    return column


def _joined_scalars(parts: list[Scalars]) -> Scalars:
    first, notations = parts[0], [part.notation for part in parts]
    marks = {notation.decimal for notation in notations} - {None}
    notation = first.notation.but(
        decimal=marks.pop() if len(marks) == 1 else None,
        unit=next((each.unit for each in notations if each.unit), None),
        date_format=next((each.date_format for each in notations if each.date_format), None),
        clock=any(each.clock for each in notations),
        binary=all(each.binary for each in notations),
        **{
            listed: tuple(
                dict.fromkeys(text for each in notations for text in getattr(each, listed))
            )
            for listed in ("flags", "gaps", "missing")
        },
    )
    column = Scalars(first.name, first.type, None, None, notation, all(p.quoted for p in parts))
    if first.type not in ("number", "boolean", "datetime"):
        text = _texts([blank_out(part, part.notation.gaps)[0] for part in parts])
        gaps = tuple(gap for gap in notation.gaps if not (text == gap).any())
        return replace(column, text=text, notation=notation.but(gaps=gaps))
    values = np.concatenate([part.numbers() for part in parts])
    column = replace(column, values=values, offsets=_offsets(parts))
    if first.type == "number" and not column.quoted:  # its text is seldom needed
        return replace(column, load_text=partial(_texts, parts))
    return replace(column, text=_texts(parts))


def _texts(parts: list[Scalars]) -> pl.Series:
    return pl.concat([part.written() for part in parts], rechunk=True)


def _offsets(parts: list[Scalars]) -> Array | None:
    if all(part.offsets is None for part in parts):
        return None
    unknown = partial(np.full, fill_value=np.nan)
    return np.concatenate([unknown(len(p)) if p.offsets is None else p.offsets for p in parts])


def _joined_arrays(parts: list[Arrays]) -> Arrays:
    lengths = None
    if any(part.lengths is not None for part in parts):
        parts = list(map(as_sequences, parts))
        lengths = np.concatenate([cast(Array, part.lengths) for part in parts])
    return Arrays(parts[0].name, np.concatenate([part.values for part in parts]), lengths)


def _joined_keyed(parts: list[Keyed], limits: Limits) -> Keyed:
    name, rows = parts[0].name, sum(map(len, parts))
    keys = list(dict.fromkeys(key for part in parts if not part.gaps().all() for key in part.keys))
    limits.check_keys(len(keys), name)
    limits.check_unpacked(8 * rows * len(keys), f"Column {quote(name)}")
    places = {key: at for at, key in enumerate(keys)}
    values, start = np.zeros((rows, len(keys))), 0
    for part in parts:
        block, is_gap = values[start : start + len(part)], part.gaps()
        if not is_gap.all():
            block[:, [places[key] for key in part.keys]] = part.values
        block[is_gap] = np.nan
        start += len(part)
    return Keyed(name, values, keys)


def _other_types(name: str, parts: Parts, advice: str = "") -> Problem:
    labels = {part.type: label for label, part in reversed(parts.items())}
    found = " and ".join(f"{kind} in {label}" for kind, label in reversed(labels.items()))
    return _mismatch(name, f"is of type {found}", advice)


def _mismatch(name: str, finding: str, advice: str = "") -> Problem:
    detail = f"Column {quote(name)} {finding}. Put it in `ignore`, or {advice or 'mend the data'}."
    return Problem("mismatched_datasets", detail, field="dataset", column=name)
