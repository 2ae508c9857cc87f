"""Time and repeated entities in a table, under which a random split flatters a model."""

import math
import re
from dataclasses import replace

import numpy as np

from epochal.features import splitting
from epochal.planning.plan import Plan
from epochal.planning.rows import Rows
from epochal.planning.selection import Selection, in_words, resolve, resolve_all
from epochal.spec.job import JobSpec
from epochal.tables import Table
from epochal.tables.columns import Array, Scalars

_ENTITIES = (
    "customer|client|user|member|account|patient|subject|participant|person|student|employee|"
    "driver|player|store|shop|seller|merchant|product|item|sku|device|machine|session"
)
_ID_NAME = re.compile(
    rf"(?:^|[\W_])id$|^id[\W_]|(?:^|[\W_])(?:{_ENTITIES})[\W_]?(?:id|no\.?|nr\.?|number|code|key)$"
)
_ENTITY_NAME = re.compile(rf"(?:{_ENTITIES})(?:[\W_]?name)?")
_YEAR_NAME = re.compile(r"year|yr|jahr|année|año|ano")
_BIRTH_NAME = re.compile(r"birth|born|geburt|(?:^|[\W_])dob(?:$|[\W_])")

_FEWEST_ROWS, _FEWEST_ENTITIES, _FEWEST_UNNAMED_ENTITIES = 100, 10, 50
_SHARE, _LEAST_SHARE, _MOST_SHARE = 0.2, 0.1, 0.4
_PART_OF_THE_WORK = 5  # a fifth, which with its overheads stays within a quarter


def with_ids_as_labels(spec: JobSpec, table: Table) -> JobSpec:
    """Whole numbers that recur under a name such as `userId` say who, and not how much."""
    if spec.network or spec.preprocess == "none":  # which may read the numbers as indices
        return spec
    decided = {resolve(name, table, "columns") for name in spec.columns}
    decided |= {*resolve_all(spec.ignore, table, "ignore")}
    decided |= {*resolve_all(spec.target or [], table, "target")}
    if spec.training.split_as == "time":
        decided |= {*resolve_all(spec.training.split_by or [], table, "training.split_by")}
    ids = {
        each.name: "category"
        for each in table.summary.columns
        if each.type == "number"
        and each.name not in decided
        and 2 < (each.distinct or 0) < 0.95 * len(table.columns[each.name])
        and _is_named_as_entity(each.name, each.distinct or 0)
        and not (np.asarray(table.columns[each.name].values) % 1 > 0).any()
    }
    return spec.model_copy(update={"columns": spec.columns | ids}) if ids else spec


def with_extra_splits(plan: Plan, selection: Selection, rows: Rows) -> Plan:
    """Add the rows that `later_rows` and `new_groups` are measured on, where the table has any."""
    training = plan.spec.training
    is_random = (
        isinstance(training.validation, float) and training.validation and not training.split_by
    )
    if not (training.extra_splits and is_random) or len(rows) < _FEWEST_ROWS:
        return plan
    columns = [
        column
        for name, column in selection.columns.items()
        if isinstance(column, Scalars) and name not in selection.targets
    ]
    found = {
        "later_rows": _later_rows(columns, rows),
        "new_groups": _new_groups(columns, selection, rows, training.seed),
    }
    usable = {name: each for name, each in found.items() if each}
    if not usable or not extra_epochs(plan, len(usable)):
        return plan
    return replace(
        plan,
        extra_splits={name: column for name, (column, _) in usable.items()},
        split=replace(
            plan.split, **{name: rows.over_table(held) for name, (_, held) in usable.items()}
        ),
    )


def extra_epochs(plan: Plan, splits: int) -> int:
    """Of the one network that is trained for each of so many splits."""
    training = plan.spec.training
    return min(training.epochs, training.epochs * training.members // (_PART_OF_THE_WORK * splits))


def _is_named_as_entity(name: str, distinct: int) -> bool:
    words = in_words(name)
    return bool(
        _ID_NAME.search(words) or (_ENTITY_NAME.fullmatch(words) and distinct >= _FEWEST_ENTITIES)
    )


def _later_rows(columns: list[Scalars], rows: Rows) -> tuple[str, Array] | None:
    """By the first column that dates nearly every row, or else by a year."""
    dates = [
        c for c in columns if c.type == "datetime" and not _BIRTH_NAME.search(in_words(c.name))
    ]
    years = [c for c in columns if c.type == "number" and _YEAR_NAME.fullmatch(in_words(c.name))]
    for column in dates + years:
        times = column.numbers()[rows.indices]
        held = splitting.by_time(times, _SHARE)
        if np.isnan(times).mean() < _LEAST_SHARE and _is_fair_share(held):
            return column.name, held
    return None


def _new_groups(
    columns: list[Scalars], selection: Selection, rows: Rows, seed: int
) -> tuple[str, Array] | None:
    """By the column with the most entities. One that is named as such goes before any other.

    Without such a name it takes many small groups, since new rows bring new customers, but seldom
    a new country.
    """
    candidates = []
    for column in columns:
        distinct = selection.summaries[column.name].distinct or 0
        is_named = _is_named_as_entity(column.name, distinct) and distinct >= _FEWEST_ENTITIES
        is_many = distinct >= max(_FEWEST_UNNAMED_ENTITIES, math.sqrt(len(rows)))
        if (column.type == "category" and is_many) or (
            column.type in ("category", "number") and is_named
        ):
            candidates.append((is_named, distinct, column))
    for _, _, column in sorted(candidates, key=lambda each: each[:2], reverse=True):
        groups = column.take(rows.indices).labels()[0]
        sizes = np.bincount(groups)
        if sizes[sizes > 1].sum() < len(rows) / 2 or sizes.max() > _SHARE * len(rows):
            continue
        if _is_fair_share(held := splitting.by_group(groups, _SHARE, seed)):
            return column.name, held
    return None


def _is_fair_share(held: Array) -> bool:
    return bool(_LEAST_SHARE <= held.mean() <= _MOST_SHARE)
