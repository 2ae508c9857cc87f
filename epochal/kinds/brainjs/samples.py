"""What brain.js takes as data: numbers alone, with nothing imputed or read leniently."""

from collections.abc import Iterable

import numpy as np

from epochal.features.encoders import by_keys
from epochal.features.schema import Columns
from epochal.features.targets import Target, Values
from epochal.problems import Problem
from epochal.tables.columns import Arrays, Column, Keyed, Scalars
from epochal.tables.spelling import quote


def check_numbers(columns: Iterable[Column]) -> None:
    for column in columns:
        if isinstance(column, Arrays):
            _check_list(column)
        if (row := _first_non_number(column)) is not None:
            raise Problem(
                "unreadable_value",
                f"Row {row + 1}, column {quote(column.name)}: a brain.js model takes only "
                "numbers, and no null, boolean or text.",
                row=row + 1,
                column=column.name,
            )


def _first_non_number(column: Column) -> int | None:
    if isinstance(column, Scalars):
        if column.type != "number":
            return 0
    elif column.coerced_row is not None:
        return column.coerced_row
    assert column.values is not None
    has_gap = np.isnan(column.values).reshape(len(column), -1).any(axis=1)
    return int(np.argmax(has_gap)) if np.any(has_gap) else None


def _check_list(column: Arrays) -> None:
    row, cause = 0, "holds lists within lists"
    if len(column.shape) == 1:
        if column.lengths is None:
            return
        row = int(np.argmax(column.lengths != column.lengths[0]))
        cause = f"has {column.lengths[row]} numbers, and the first row has {column.lengths[0]}"
    raise Problem(
        "wrong_shape",
        f"Row {row + 1}, column {quote(column.name)} {cause}. A brain.js model takes flat lists "
        "of one length.",
        row=row + 1,
        column=column.name,
    )


def as_samples(columns: Columns, features: list[str], targets: list[Target]) -> dict[str, Column]:
    """Check the columns, and drop the output names that the model does not have."""
    numeric = [target for target in targets if isinstance(target, Values)]
    check_numbers(columns[name] for name in [*features, *(t.column.name for t in numeric)])
    samples = dict(columns)
    for target in numeric:
        if target.keys:
            name = target.column.name
            samples[name] = Keyed(name, by_keys(columns, name, target.keys)[0], target.keys)
    return samples
