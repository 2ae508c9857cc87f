"""A job's rows: which have a target, which train and which validate, and what each weighs."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from app.features import splitting
from app.features.preprocessing import Preprocessing
from app.features.schema import Columns
from app.features.targets import Classes, Target, is_one_hot
from app.jobs.objective import Objective
from app.jobs.spec import TrainingSpec
from app.problems import Notice, Problem
from app.tables.columns import Array, Column, Scalars
from app.tables.levels import LevelIndex, find_levels
from app.tables.spelling import quote, suggest
from gpu_engine import Examples


@dataclass(frozen=True)
class Rows:
    """Some rows of a table. Nothing is copied until they are encoded."""

    columns: Columns
    all_truths: list[Array]  # for each target, over the whole table
    indices: Array

    @classmethod
    def with_targets(cls, columns: Columns, targets: list[Target], warnings: list[Notice]) -> Self:
        truths = [target.truth(columns) for target in targets]
        known = np.all([t.is_known(truth) for t, truth in zip(targets, truths, strict=True)], 0)
        if not known.any():
            raise Problem("unfit_target", "No row has a value for every target.", field="target")
        if not known.all():
            detail = (
                f"Rows without a target are left out: {np.count_nonzero(~known):,} of "
                f"{len(known):,}, the first being row {known.argmin() + 1}."
            )
            warnings.append(Notice(code="rows_without_target", detail=detail))
        return cls(columns, truths, np.flatnonzero(known))

    def __len__(self) -> int:
        return len(self.indices)

    def where(self, chosen: Array) -> "Rows":
        return Rows(self.columns, self.all_truths, self.indices[chosen])

    @property
    def _is_whole_table(self) -> bool:
        return len(self) == len(self.all_truths[0])

    @property
    def truths(self) -> list[Array]:
        return [truth if self._is_whole_table else truth[self.indices] for truth in self.all_truths]

    def inputs(self, preprocessing: Preprocessing) -> Examples:
        columns = {wanted.name: self.columns[wanted.name] for wanted in preprocessing.columns}
        if not self._is_whole_table:
            columns = {name: column.take(self.indices) for name, column in columns.items()}
        return preprocessing.encode(columns, [])

    def outputs(self, objective: Objective, shape: tuple[int, ...]) -> Array:
        """What the network should give for these rows."""
        if objective.loss == "cross_entropy" and isinstance(objective.targets[0], Classes):
            return self.truths[0]
        pairs = zip(objective.targets, self.truths, strict=True)
        parts = [target.encode(truth) for target, truth in pairs]
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        return np.ascontiguousarray(joined, np.float32).reshape(len(self), *shape)

    def classes(self, objective: Objective) -> Array | None:
        """Each row's class under the first target, if that is a choice of one."""
        truth = self.truths[0]
        if isinstance(objective.targets[0], Classes):
            return truth
        is_choice = objective.task == "classification" and is_one_hot(truth > 0.5)
        return truth.argmax(axis=1) if is_choice else None


def hold_out(
    rows: Rows, objective: Objective, share: float, split_by: Column | None, seed: int
) -> tuple[Rows, Rows]:
    """Return the training rows and the validation rows."""
    if split_by is None:
        classes = rows.classes(objective)
        strata = rows.truths[0][:, 0] if classes is None else classes
        held = splitting.stratified(strata, share, seed, keep_each=classes is not None)
        field, cause = "training.validation", f"There are too few rows ({len(rows)})"
    else:
        field, cause = "training.split_by", f"{quote(split_by.name)} has only one value"
        if not isinstance(split_by, Scalars):
            detail = f"`split_by` needs groups or dates, and {quote(split_by.name)} holds neither."
            raise Problem("cannot_split", detail, field=field, column=split_by.name)
        column = split_by.take(rows.indices)
        if column.type == "datetime":
            held = splitting.by_time(column.numbers(), share)
        else:
            levels = find_levels(column)
            groups = LevelIndex(sorted(levels.labels), levels.match_case).look_up(column)
            held = splitting.by_group(groups, share, seed)
    if not held.any():
        detail = f"{cause}, so none can be held out. Set `training.validation` to 0."
        raise Problem("cannot_split", detail, field=field)
    return rows.where(~held), rows.where(held)


def class_weights(training: TrainingSpec, objective: Objective, rows: Rows) -> Array | None:
    """Return each class's weight in the loss. `balanced` makes the classes weigh the same."""
    wanted, field = training.class_weight, "training.class_weight"
    if wanted is None:
        return None
    classes = rows.classes(objective)
    if classes is None or len(objective.targets) > 1:
        detail = "`class_weight` needs a single target that puts each row in one class."
        raise Problem("conflicting_fields", detail, field=field)
    target = objective.targets[0]
    counts = np.bincount(classes, minlength=len(target.names))
    if isinstance(wanted, str):
        balanced: Array = len(rows) / np.count_nonzero(counts) / np.maximum(counts, 1)
        return balanced.astype(np.float32)
    weights = np.ones(len(counts), np.float32)
    index = target.index if isinstance(target, Classes) else LevelIndex(target.names, True)
    for name, weight in wanted.items():
        if (at := index.find(name)) < 0:
            detail = f"The target has no class {quote(name)}. {suggest(name, target.names)}"
            raise Problem("unknown_class", detail, field=field)
        weights[at] = weight
    if not weights[classes].any():
        raise Problem("conflicting_fields", "Every class has the weight 0.", field=field)
    return weights
