"""A job's rows: which have a target, which train and which validate, and what each weighs."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from epochal.features import splitting, steps
from epochal.features.preprocessing import Preprocessing
from epochal.features.schema import Columns, absent, bind, find_name
from epochal.features.targets import Classes, is_binary, is_one_hot
from epochal.planning.objective import Objective
from epochal.problems import Notice, Problem
from epochal.spec.job import TrainingSpec
from epochal.tables.columns import Array, Column, Scalars, starts
from epochal.tables.inference import Hints
from epochal.tables.levels import LevelIndex, find_levels
from epochal.tables.spelling import quote, suggest
from gpu_engine import Examples


@dataclass(frozen=True)
class Rows:
    """Some rows of a table. Nothing is copied until they are encoded."""

    columns: Columns
    all_truths: list[Array]  # for each target: an entry for each row of the table, or each step
    all_lengths: Array | None  # if the targets are for each step
    indices: Array  # rising

    @classmethod
    def with_targets(cls, columns: Columns, objective: Objective, warnings: list[Notice]) -> Self:
        targets = objective.targets
        lengths = steps.lengths_of(columns[objective.per_step]) if objective.per_step else None
        try:
            truths = [target.truth(columns) for target in targets]
        except Problem as problem:
            if lengths is not None and problem.row:  # it has counted steps
                row = steps.row_of(problem.row - 1, lengths) + 1
                problem.detail = problem.detail.replace(f"Row {problem.row}", f"Row {row}", 1)
                problem.row = row
            raise
        known = np.all([t.is_known(truth) for t, truth in zip(targets, truths, strict=True)], 0)
        if lengths is not None:
            known = np.logical_and.reduceat(known, starts(lengths))
        if not known.any():
            raise Problem("unfit_target", "No row has a value for every target.", field="target")
        if not known.all():
            detail = (
                f"Rows without a target are left out: {np.count_nonzero(~known):,} of "
                f"{len(known):,}, the first being row {known.argmin() + 1}."
            )
            warnings.append(Notice(code="rows_without_target", detail=detail))
        return cls(columns, truths, lengths, np.flatnonzero(known))

    def __len__(self) -> int:
        return len(self.indices)

    def where(self, chosen: Array) -> "Rows":
        return replace(self, indices=self.indices[chosen])

    @property
    def _is_whole_table(self) -> bool:
        return len(self) == len(
            self.all_truths[0] if self.all_lengths is None else self.all_lengths
        )

    @property
    def lengths(self) -> Array | None:
        return None if self.all_lengths is None else self.all_lengths[self.indices]

    def pick(self, entries: Array) -> Array:
        """These rows' part of an array that is laid out as a truth is."""
        if self._is_whole_table:
            return entries
        chosen = self.indices
        if self.all_lengths is not None:
            is_chosen = np.bincount(chosen, minlength=len(self.all_lengths)) > 0
            chosen = np.repeat(is_chosen, self.all_lengths)
        picked: Array = entries[chosen]
        return picked

    @property
    def truths(self) -> list[Array]:
        return [self.pick(truth) for truth in self.all_truths]

    def inputs(self, preprocessing: Preprocessing) -> Examples:
        if self._is_whole_table and all(each.tensor for each in preprocessing.inputs):
            return preprocessing.encode(self.columns)  # which may need no copy at all
        varies = any(None in shape for shape in preprocessing.shapes.values())
        if varies or len(blocks := preprocessing.blocks(self.columns, self.indices)) <= 1:
            return preprocessing.encode_rows(self.columns, self.indices)
        inputs: dict[str, Array] = {}
        start = 0
        for block in blocks:
            for name, part in preprocessing.encode_rows(self.columns, block).inputs.items():
                if name not in inputs:
                    inputs[name] = np.empty((len(self), *part.shape[1:]), part.dtype)
                inputs[name][start : start + len(block)] = part
            start += len(block)
        return Examples(inputs)

    def outputs(self, objective: Objective, shape: tuple[int, ...]) -> Array:
        """What the network, whose outputs have this shape, should give for these rows."""
        if (lengths := self.lengths) is None:
            return self._encoded(objective, shape)
        return steps.pad(self._encoded(objective, (objective.outputs,)), lengths)

    def _encoded(self, objective: Objective, shape: tuple[int, ...]) -> Array:
        if objective.loss == "cross_entropy" and isinstance(objective.targets[0], Classes):
            return self.truths[0]
        pairs = zip(objective.targets, self.truths, strict=True)
        parts = [target.encode(truth) for target, truth in pairs]
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        return np.ascontiguousarray(joined, np.float32).reshape(len(joined), *shape)

    def classes(self, objective: Objective) -> Array | None:
        """Each row's class under the first target, if that is a choice of one."""
        if objective.per_step:
            return None
        truth = self.truths[0]
        if isinstance(objective.targets[0], Classes):
            return truth
        if objective.task != "classification":
            return None
        if truth.shape[1] == 1 and is_binary(truth):
            return truth[:, 0].astype(np.intp)
        return truth.argmax(axis=1) if is_one_hot(truth > 0.5) else None


def bind_with_targets(
    preprocessing: Preprocessing, objective: Objective, columns: Columns, hints: Hints
) -> dict[str, Column]:
    """Read other data's columns as a model's features and targets."""
    schema = [target.column for target in objective.targets]
    if objective.per_step is None:
        return bind(preprocessing.columns + schema, columns, hints)
    features, unrolled = bind(preprocessing.columns, columns, hints), {}
    for wanted in schema:
        if (name := find_name(wanted.name, columns)) is None:
            raise absent(wanted.name, columns)
        unrolled[name] = steps.unroll(columns[name], features[objective.per_step])
    return features | bind(schema, unrolled, hints)


def _strata(rows: Rows, objective: Objective) -> tuple[Array, bool]:
    """What to spread held-out rows evenly over, and whether those are classes."""
    if (classes := rows.classes(objective)) is not None:
        return classes, True
    return rows.truths[0][:, 0] if rows.lengths is None else rows.lengths, False


def member_masks(
    rows: Rows, objective: Objective, share: float, seed: int, count: int
) -> list[Array]:
    """For each member of an ensemble, which of the rows it holds out."""
    strata, are_classes = _strata(rows, objective)
    masks = splitting.member_masks(strata, share, seed, are_classes, count)
    if any(held.all() or not held.any() for held in masks):
        detail = (
            f"There are too few rows ({len(rows)}) for each of {count} members to hold out a share "
            f"of {share}. Set `training.members` to 1."
        )
        raise Problem("cannot_split", detail, field="training.validation")
    return masks


def fold_of_rows(
    rows: Rows, objective: Objective, count: int, split_by: Column | None, seed: int
) -> Array:
    """For each row, the fold that tests it, from 1."""
    strata, are_classes = _strata(rows, objective)
    if split_by is None:
        units, folds = "rows", splitting.folds(strata, seed, count)
    else:
        column = _splitting_column(split_by, rows)
        if column.type == "datetime":
            detail = (
                f"{quote(column.name)} holds dates, and a fold would train on later rows than it "
                "tests. Leave `folds` out, or split by a column of groups."
            )
            raise Problem("cannot_split", detail, field="folds", column=column.name)
        classes = strata if are_classes else np.zeros(len(rows))
        units = f"groups in {quote(column.name)}"
        folds = splitting.folds_by_group(_groups(column), classes, seed, count)
    if (filled := folds.max() + 1) < count:
        detail = f"There are too few {units} ({filled}) for {count} folds."
        raise Problem("cannot_split", detail, field="folds")
    return folds + 1


def _splitting_column(split_by: Column, rows: Rows) -> Scalars:
    if not isinstance(split_by, Scalars):
        detail = f"`split_by` needs groups or dates, and {quote(split_by.name)} holds neither."
        raise Problem("cannot_split", detail, field="training.split_by", column=split_by.name)
    return split_by.take(rows.indices)


def _groups(column: Scalars) -> Array:
    levels = find_levels(column)
    return LevelIndex(sorted(levels.labels), levels.match_case).look_up(column)


def hold_out(
    rows: Rows, objective: Objective, share: float, split_by: Column | None, seed: int
) -> tuple[Rows, Rows]:
    """Return the training rows and the validation rows."""
    if split_by is None:
        strata, are_classes = _strata(rows, objective)
        held = splitting.stratified(strata, share, seed, are_classes)
        field, cause = "training.validation", f"There are too few rows ({len(rows)})"
    else:
        field, cause = "training.split_by", f"{quote(split_by.name)} has only one value"
        column = _splitting_column(split_by, rows)
        if column.type == "datetime":
            held = splitting.by_time(column.numbers(), share)
        else:
            held = splitting.by_group(_groups(column), share, seed)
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
    names = target.names if len(target.names) > 1 else ["0", "1"]
    counts = np.bincount(classes, minlength=len(names))
    if isinstance(wanted, str):
        balanced: Array = len(rows) / np.count_nonzero(counts) / np.maximum(counts, 1)
        return balanced.astype(np.float32)
    weights = np.ones(len(counts), np.float32)
    index = target.index if isinstance(target, Classes) else LevelIndex(names, True)
    for name, weight in wanted.items():
        if (at := index.find(name)) < 0:
            detail = f"The target has no class {quote(name)}. {suggest(name, names)}"
            raise Problem("unknown_class", detail, field=field)
        weights[at] = weight
    if not weights[classes].any():
        raise Problem("conflicting_fields", "Every class has the weight 0.", field=field)
    return weights
