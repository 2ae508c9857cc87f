"""The fields of a forecast job, and the columns that they name."""

from dataclasses import replace

import numpy as np

from epochal.planning.selection import resolve, resolve_all, retyped_columns
from epochal.problems import Problem
from epochal.spec.job import ForecastSpec, JobSpec
from epochal.tables import ColumnType, Table
from epochal.tables.columns import Scalars
from epochal.tables.spelling import quote
from epochal.tables.zones import on_clocks_of

_HELD_SHARE = 0.15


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
            f"A forecast learns from its target's past alone, and is validated on a share at the "
            f"end of each series. Leave `{field}` out."
        )
        raise Problem("conflicting_fields", detail, field=field)
    return float(training.validation or _HELD_SHARE)


def series_columns(
    spec: JobSpec, forecast: ForecastSpec, table: Table
) -> tuple[Scalars, Scalars, Scalars | None]:
    columns = table.columns | retyped_columns(spec, table, [])
    taken = resolve_all(spec.ignore, table, "ignore")

    def find(name: str, field: str, *fitting: ColumnType) -> Scalars:
        column = columns[resolve(name, table, field)]
        if column.name in taken:
            detail = f"Column {quote(name)} is in `{field}`, and has another use too."
            raise Problem("conflicting_fields", detail, field=field, column=column.name)
        if not isinstance(column, Scalars) or column.type not in fitting:
            detail = (
                f"`{field}` needs a {' or '.join(fitting)} column, and {quote(name)} is of type "
                f"{column.type}. If that is wrong, give its type in `columns`."
            )
            raise Problem("wrong_column_type", detail, field=field, column=column.name)
        taken.append(column.name)
        return column

    targets = resolve_all(spec.target or [], table, "target")
    if len(targets) != 1:
        raise Problem("missing_target", "Name one column to forecast in `target`.", field="target")
    time = _evenly_spaced(find(forecast.time, "forecast.time", "datetime", "number"))
    value = find(targets[0], "target", "number")
    if forecast.series is None:
        return time, value, None
    labels: tuple[ColumnType, ...] = ("category", "number", "text", "boolean")
    return time, value, find(forecast.series, "forecast.series", *labels)


def _evenly_spaced(time: Scalars) -> Scalars:
    """Days follow the clock. Shorter steps follow UTC, which skips and repeats no hour."""
    seconds = time.numbers()
    if time.type != "datetime" or len(np.unique(seconds[~np.isnan(seconds)] % 86_400)) == 1:
        return time
    in_utc = time.notation.but(offsets=None)
    return replace(on_clocks_of(time, in_utc), notation=in_utc)
