"""The fields of a forecast job, and the columns that they name."""

from dataclasses import dataclass, replace
from typing import Self, get_args

import numpy as np
import polars as pl

from epochal.features.schema import ColumnSchema
from epochal.kinds.forecast.notices import no_values
from epochal.planning.selection import (
    ColumnUse,
    Use,
    hints_of,
    resolve,
    resolve_all,
    retyped_columns,
)
from epochal.problems import Notice, Problem
from epochal.series.periods import Period, find_period
from epochal.series.timeline import Timeline
from epochal.spec.job import ForecastSpec, JobSpec
from epochal.tables import ColumnType, Table, dates
from epochal.tables.columns import Column, Scalars
from epochal.tables.options import Notation
from epochal.tables.retyping import conform
from epochal.tables.spelling import quote

_HELD_SHARE = 0.15
_LOSSES = (None, "mae", "mse", "huber")
_LABELS: tuple[ColumnType, ...] = ("category", "number", "text", "boolean")


def held_share(spec: JobSpec) -> float:
    training = spec.training
    conflicts = {
        "features": spec.features is not None,
        "task": spec.task == "classification",
        "preprocess": spec.preprocess == "none",
        "bins": spec.bins,
        "brainjs": spec.brainjs,
        "training.split_by": training.split_by,
        "training.validation": isinstance(training.validation, str) or training.validation == 0,
    }
    if field := next((field for field, is_given in conflicts.items() if is_given), None):
        detail = (
            "A forecast learns from its target's past and from `forecast.known`, and is validated "
            f"on a share at the end of each series. Leave `{field}` out."
        )
        raise Problem("conflicting_fields", detail, field=field)
    if training.loss not in _LOSSES:
        detail = (
            "A forecast's network learns corrections, by `mae`, `mse` or `huber`. Counts need no "
            "other loss, and `interval` in a prediction gives quantiles."
        )
        raise Problem("conflicting_fields", detail, field="training.loss")
    return float(training.validation or _HELD_SHARE)


@dataclass(frozen=True)
class SeriesColumns:
    time: Scalars
    value: Scalars
    series: Scalars | None
    known: list[Scalars]
    traits: list[Scalars]
    unused: list[str]  # and not in `ignore`
    timeline: Timeline

    @classmethod
    def of(cls, spec: JobSpec, forecast: ForecastSpec, table: Table) -> Self:
        columns = table.columns | retyped_columns(spec, table, [])
        taken = resolve_all(spec.ignore, table, "ignore")

        def find(name: str, field: str, *fitting: ColumnType) -> Scalars:
            column = columns[resolve(name, table, field)]
            if column.name in taken:
                detail = f"Column {quote(name)} is in `{field}`, and has another use too."
                raise Problem("conflicting_fields", detail, field=field, column=column.name)
            if not isinstance(column, Scalars) or column.type not in fitting:
                raise _wrong_type(column, field, " or ".join(fitting))
            taken.append(column.name)
            return column

        targets = resolve_all(spec.target or [], table, "target")
        if len(targets) != 1:
            detail = "Name one column to forecast in `target`."
            raise Problem("missing_target", detail, field="target")
        time, period = _as_time(find(forecast.time, "forecast.time", *get_args(ColumnType)), table)
        value = find(targets[0], "target", "number")
        if np.isnan(value.numbers()).all():
            raise no_values(value.name)
        series = find(forecast.series, "forecast.series", *_LABELS) if forecast.series else None
        names = resolve_all(forecast.known, table, "forecast.known")
        known = [find(name, "forecast.known", *_LABELS) for name in names]
        if empty := next((each.name for each in known if each.labels()[1] == [""]), None):
            detail = f"Column {quote(empty)} is in `forecast.known`, and has no values."
            raise Problem("wrong_column_type", detail, field="forecast.known", column=empty)
        timeline = Timeline.of(time, value, series, period)
        others = [column for name, column in columns.items() if name not in taken]
        traits = [
            each for each in others if isinstance(each, Scalars) and _is_trait(each, timeline)
        ]
        unused = [each.name for each in others if not any(each is trait for trait in traits)]
        return cls(time, value, series, known, traits, unused, timeline)

    @property
    def schema(self) -> list[ColumnSchema]:
        series = [] if self.series is None else [self.series]
        return list(
            map(ColumnSchema.of, [self.time, self.value, *series, *self.known, *self.traits])
        )

    def uses(self, table: Table) -> list[ColumnUse]:
        roles: list[tuple[Scalars | None, Use]] = [
            (self.time, "time"),
            (self.value, "target"),
            (self.series, "series"),
            *((column, "feature") for column in self.known + self.traits),
        ]
        used = {
            column.name: ColumnUse(name=column.name, type=column.type, use=use)
            for column, use in roles
            if column is not None
        }
        return [
            used.get(name) or ColumnUse(name=name, type=column.type, use="ignored")
            for name, column in table.columns.items()
        ]

    @property
    def warnings(self) -> list[Notice]:
        advice = "If its future is known, list it in `forecast.known`, and otherwise in `ignore`."
        return [
            Notice(code="column_unused", detail=f"{quote(name)} is not used. {advice}", column=name)
            for name in self.unused
        ]


def _as_time(column: Scalars, table: Table) -> tuple[Scalars, Period | None]:
    """Digits may spell a day, a week, a month or a quarter."""
    if column.type == "datetime":
        return column, "YYYY-Qq" if column.notation.date_format == dates.QUARTERS else None
    if period := find_period(column):
        return column, period
    if _spells_days(column):
        notation = Notation(date_format=dates.DIGITS_ONLY, offsets=())
        days = conform(column, "datetime", notation, hints_of(table), [])
        assert isinstance(days, Scalars)
        return replace(days, notation=notation), None
    if column.type != "number":
        raise _wrong_type(column, "forecast.time", "datetime or number")
    return column, None


def _spells_days(column: Scalars) -> bool:
    labels = pl.Series(list(filter(None, column.labels()[1])), dtype=pl.String)
    is_day = labels.str.contains(r"^(19|20)\d{6}$")
    return is_day.all() and not labels.str.to_date(dates.DIGITS_ONLY, strict=False).has_nulls()


def _is_trait(column: Scalars, timeline: Timeline) -> bool:
    """Whether it has one value in each series, and is more than another name for the series."""
    if column.type not in _LABELS:
        return False
    codes, labels = column.labels()
    codes = codes[timeline.rows].astype(np.int64)
    is_given = np.array([label != "" for label in labels])[codes]
    pairs = np.unique((timeline.owners * len(labels) + codes)[is_given])
    series, values = (len(np.unique(each)) for each in np.divmod(pairs, len(labels)))
    return len(pairs) == series and values > 1 and (column.type == "number" or values < series)


def _wrong_type(column: Column, field: str, fitting: str) -> Problem:
    detail = (
        f"`{field}` needs a {fitting} column, and {quote(column.name)} is of type {column.type}. "
        "If that is wrong, give its type in `columns`."
    )
    return Problem("wrong_column_type", detail, field=field, column=column.name)
