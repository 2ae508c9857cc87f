"""Which columns a job predicts, learns from and leaves out."""

import re
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import BaseModel

from epochal.features.schema import unwrapped
from epochal.problems import Notice, Problem
from epochal.spec.job import JobSpec, TrainingSpec
from epochal.tables import ColumnSummary, ColumnType, Table
from epochal.tables.columns import Column, Scalars
from epochal.tables.hints import Hints
from epochal.tables.ids import is_id_name
from epochal.tables.matching import find_name
from epochal.tables.options import ReadOptions
from epochal.tables.retyping import declare
from epochal.tables.spelling import quote, suggest
from epochal.tables.summary import summarize_column
from gpu_engine import Loss

Use = Literal[
    "target",
    "feature",
    "weight",
    "split",
    "time",
    "series",
    "ignored",
    "id",
    "text",
    "empty",
    "constant",
]

_TIME_NAME = re.compile(
    r"(?:^|[\W_])(?:year|yr|jahr|année|año|ano|quarter|month|week|day|date|time|timestamp|period)"
    r"(?:$|[\W_])"
)
_PLACE_NAME = re.compile(r"(?i)post(?:al)?[\W_]?code|(?:^|[\W_])(?:zip|plz)")
_FEWEST_ROWS_TO_JUDGE = 20
_WHY_LEFT_OUT = {
    "id": "it looks like an id or a row number. List it in `features` to use it",
    "text": "free text is learnt from only with `preprocess: auto`",
    "empty": "it has no values",
    "constant": "it has the same value in every row",
}


class ColumnUse(BaseModel):
    name: str
    type: ColumnType
    use: Use


@dataclass(frozen=True)
class Selection:
    columns: dict[str, Column]  # all of them, with the job's types
    summaries: dict[str, ColumnSummary]
    targets: list[str]
    features: list[str]
    split_by: str | None
    uses: list[ColumnUse]
    per_step: str | None = None  # the sequence along which the targets were unrolled
    weight: str | None = None


def resolve(name: str, table: Table, field: str) -> str:
    if (found := find_name(name, table.columns)) is None:
        detail = f"The data has no column {quote(name)}. {suggest(name, table.columns)}"
        raise Problem("unknown_column", detail, field=field, column=name)
    return found


def resolve_all(names: str | list[str], table: Table, field: str) -> list[str]:
    listed = [names] if isinstance(names, str) else names
    return list(dict.fromkeys(resolve(name, table, field) for name in listed))


def in_words(name: str) -> str:
    """`saleYear` as `sale_year`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def splits_as_time(training: TrainingSpec, column: Column) -> bool:
    """Whether `split_by` this column holds out the latest rows, rather than whole groups."""
    if training.split_as == "time" and column.type not in ("datetime", "number"):
        detail = f"To split by time, {quote(column.name)} must hold dates or numbers."
        raise Problem("cannot_split", detail, field="training.split_as", column=column.name)
    if training.split_as:
        return training.split_as == "time"
    is_named = _TIME_NAME.search(in_words(column.name)) and not is_id_name(column.name)
    return column.type == "datetime" or (column.type == "number" and bool(is_named))


def hints_of(table: Table) -> Hints:
    reading = table.summary.reading
    hints = Hints(ReadOptions(decimal=reading.decimal), delimiter=reading.delimiter)
    return hints.learn(table.columns.values())


def retyped_columns(spec: JobSpec, table: Table, warnings: list[Notice]) -> dict[str, Column]:
    """The columns to which the job's `columns` gives a type, and a target that must be numbers."""
    types = {resolve(name, table, "columns"): wanted for name, wanted in spec.columns.items()}
    if spec.task == "regression" or spec.forecast:
        strings = {w.column for w in table.summary.warnings if w.code == "digits_as_labels"}
        targets = resolve_all(spec.target or [], table, "target")
        for name in strings.intersection(targets):
            types.setdefault(str(name), "number")
    hints = hints_of(table) if types else Hints()
    return {name: declare(table.columns[name], types[name], hints, warnings) for name in types}


def select(spec: JobSpec, table: Table, warnings: list[Notice]) -> Selection:
    if spec.target is None and find_name("output", table.columns) is None:
        detail = f"Name the column to predict in `target`. {suggest('', table.columns)}"
        raise Problem("missing_target", detail, field="target")
    targets = resolve_all("output" if spec.target is None else spec.target, table, "target")
    ignored = set(resolve_all(spec.ignore, table, "ignore"))
    listed = None if spec.features is None else resolve_all(spec.features, table, "features")
    split_by = spec.training.split_by and resolve(
        spec.training.split_by, table, "training.split_by"
    )
    weight = None if spec.weight is None else resolve(spec.weight, table, "weight")
    _check_apart("target", targets, "ignore", ignored)
    _check_apart("target", targets, "features", set(listed or ()))
    _check_apart("features", listed or [], "ignore", ignored)

    retyped = retyped_columns(spec, table, warnings)
    columns = table.columns | retyped
    summaries = {summary.name: summary for summary in table.summary.columns}
    summaries |= {name: summarize_column(column, []) for name, column in retyped.items()}

    uses: dict[str, Use] = {}
    for name, column in columns.items():
        uses[name] = "feature"
        if name in targets:
            uses[name] = "target"
        elif name == weight and name not in (listed or ()):
            uses[name] = "weight"
        elif name in ignored:
            uses[name] = "ignored"
        elif (
            name == split_by
            and not splits_as_time(spec.training, column)
            and name not in (listed or ())
        ):
            uses[name] = "split"
        elif listed is not None and name not in listed:
            uses[name] = "ignored"
        elif column.type == "text" and spec.preprocess == "none":
            uses[name] = "text"
        elif listed is None and name not in retyped:
            uses[name] = _judge(column, summaries[name], spec.preprocess == "auto")
    _keep_a_lone_counter(uses, columns)
    warnings += [
        Notice(code="column_left_out", detail=f"{quote(name)} is left out: {why}.", column=name)
        for name, use in uses.items()
        if (why := _WHY_LEFT_OUT.get(use))
    ]
    features = [name for name in listed or columns if uses[name] == "feature"]
    if not features:
        reasons = " ".join(warning.detail for warning in warnings[:5])
        detail = f"No column is left to learn from. {reasons}".strip()
        raise Problem("no_features", detail, field="features")
    report = [ColumnUse(name=name, type=columns[name].type, use=use) for name, use in uses.items()]
    return Selection(columns, summaries, targets, features, split_by or None, report, weight=weight)


def with_class_numbers(selection: Selection, spec: JobSpec) -> Selection:
    """In classification, take a target such as [[0], [2], [1]] as the classes 0, 2 and 1."""
    loss = spec.training.loss
    if loss != "cross_entropy" and spec.task != "classification":
        return selection
    targets = (selection.columns[name] for name in selection.targets)
    classes = {column.name: unwrapped(column) for column in targets if _holds_classes(column, loss)}
    summaries = {name: summarize_column(column, []) for name, column in classes.items()}
    uses = [
        use.model_copy(update={"type": "number"}) if use.name in classes else use
        for use in selection.uses
    ]
    return replace(
        selection,
        columns=selection.columns | classes,
        summaries=selection.summaries | summaries,
        uses=uses,
    )


def _holds_classes(column: Column, loss: Loss | None) -> bool:
    """Whether it has lists of one whole number, which are not the shares of a yes or no."""
    numbers = unwrapped(column).values
    if numbers is None or numbers is column.values or (numbers % 1 > 0).any():
        return False
    return loss == "cross_entropy" or bool(((numbers < 0) | (numbers > 1)).any())


def _check_apart(field: str, names: list[str], other_field: str, others: set[str]) -> None:
    for name in names:
        if name in others:
            detail = f"Column {quote(name)} is in both `{field}` and `{other_field}`."
            raise Problem("conflicting_fields", detail, field=other_field, column=name)


def _judge(column: Column, summary: ColumnSummary, tidy: bool) -> Use:
    """Decide on a column that the job says nothing about. Without `tidy`, numbers all stay."""
    rows = len(column)
    if summary.missing == rows or summary.distinct == 0:
        return "empty"
    if not isinstance(column, Scalars) or column.type == "tags":
        return "feature"
    if tidy and summary.distinct == 1 and not summary.missing:
        return "constant"
    is_unique = (summary.distinct or 0) >= 0.95 * rows
    if not is_unique or column.type not in ("number", "category"):
        return "feature"
    is_long = rows >= _FEWEST_ROWS_TO_JUDGE
    is_named = is_id_name(column.name)
    if column.type == "category":
        return "id" if is_named or (is_long and not _are_places(column, summary)) else "feature"
    if (column.numbers() % 1 > 0).any():
        return "feature"
    is_counter = summary.min in (0, 1) and summary.max == summary.min + rows - 1
    is_counter = is_counter and bool((np.diff(column.numbers()) == 1).all())
    is_index = column.name == "column_1" and (is_long or is_counter)
    return "id" if is_named or is_index or (tidy and is_long and is_counter) else "feature"


def _are_places(column: Scalars, summary: ColumnSummary) -> bool:
    """Postcodes seldom repeat in a small table, but an id never does."""
    repeats = (summary.distinct or 0) < len(column) - summary.missing
    are_digits = column.text is not None and bool(column.text.str.contains(r"^\d{3,6}$").all())
    return bool(_PLACE_NAME.search(column.name)) or (repeats and are_digits)


def _keep_a_lone_counter(uses: dict[str, Use], columns: dict[str, Column]) -> None:
    """Where x = 1, 2, 3, ... is all there is to learn from, it is meant as a feature."""
    if "feature" not in uses.values():
        for name, use in uses.items():
            if use == "id" and columns[name].type == "number" and not is_id_name(name):
                uses[name] = "feature"
