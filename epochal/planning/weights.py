"""How much each row counts: in the loss, in all that is fitted afterwards, and in the metrics."""

import numpy as np

from epochal.features.schema import Columns, ColumnSchema, bind, scalars
from epochal.problems import Problem
from epochal.tables.columns import Array
from epochal.tables.hints import Hints
from epochal.tables.matching import find_name
from epochal.tables.spelling import quote


def weight_schema(name: str) -> ColumnSchema:
    return ColumnSchema(name=name, type="number")


def read_weights(name: str | None, columns: Columns, hints: Hints) -> Array | None:
    """None if there is no such column: other data than the job's own may lack it."""
    if name is None or find_name(name, columns) is None:
        return None
    weights = scalars(bind([weight_schema(name)], columns, hints), name).numbers()
    if len(wrong := np.flatnonzero(~(weights >= 0))):
        row = int(wrong[0]) + 1
        found = "missing" if np.isnan(weights[row - 1]) else f"{weights[row - 1]:g}"
        detail = f"Row {row}, column {quote(name)}: the weight is {found}. It must be 0 or more."
        raise Problem("invalid_weight", detail, field="weight", row=row, column=name)
    return weights.astype(np.float64)
