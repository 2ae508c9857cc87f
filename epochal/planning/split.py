"""Which of a job's rows train, which validate, and which each fold tests."""

from dataclasses import dataclass, replace

import numpy as np

from epochal.features import splitting
from epochal.planning.objective import Objective
from epochal.planning.rows import Rows
from epochal.planning.selection import splits_as_time
from epochal.problems import Problem
from epochal.spec.job import TrainingSpec
from epochal.tables.columns import Array, Column, Scalars
from epochal.tables.levels import LevelIndex, find_levels
from epochal.tables.spelling import quote

# On submission, folds are checked up to this many rows in all. Only tiny tables can fail.
_ROWS_TO_TRY = 1_000
_FEWEST_NEW_ROWS = 6  # as many as the smallest table holds out


@dataclass(frozen=True)
class Split:
    """Each array ends in an axis of the table's rows. Rows train unless they are set aside."""

    validation: Array | None = None
    member_masks: Array | None = None  # or else the rows that each member holds out
    folds: Array | None = None  # the fold that tests each row, from 1. 0: none does
    test: Array | None = None  # in a fold's plan, where nothing was fitted to these rows
    unused: Array | None = None  # rows that take no part at all
    later_rows: Array | None = None  # these two are tested by a run of their own, like a fold
    new_groups: Array | None = None

    def leaving_out(self, unused: Array | None) -> Split:
        if unused is None:
            return self
        return replace(self, unused=unused if self.unused is None else unused | self.unused)

    def training_rows(self, rows: Rows) -> Rows:
        for mask in (self.validation, self.test, self.unused):
            rows = rows if mask is None else rows.where(~mask[rows.indices])
        return rows


@dataclass(frozen=True)
class Splitter:
    """`share` of the rows validate, for each of `members` networks."""

    training: TrainingSpec
    objective: Objective
    share: float
    split_by: Column | None
    members: int

    def split(self, rows: Rows, folds: int | None = None, test: Array | None = None) -> Split:
        """With `test`, a mask of the table, those rows are set aside first."""
        if test is not None:
            return self._fold(rows, test)
        if folds is None:
            return self._validation(rows)
        fold_of_row = self._folds(rows, folds)
        self._try_largest_folds(rows, fold_of_row)
        return replace(self._validation(rows), folds=rows.over_table(fold_of_row))

    def without(self, split: Split, rows: Rows, is_learnt: Array) -> Split | None:
        """The split with no learnt row held out, or None if too few would be left."""
        if self.split_by is not None and not self.is_by_time:
            groups = _groups(_splitting_column(self.split_by, rows))
            is_learnt = rows.over_table(np.isin(groups, groups[is_learnt[rows.indices]]))
        held = split.validation if split.member_masks is None else split.member_masks
        if held is None or not (held & is_learnt).any():
            return split
        if (held := held & ~is_learnt).sum(axis=-1).min() < _FEWEST_NEW_ROWS:
            return None
        return Split(validation=held) if split.member_masks is None else Split(member_masks=held)

    @property
    def is_by_time(self) -> bool:
        return self.split_by is not None and splits_as_time(self.training, self.split_by)

    def _fold(self, rows: Rows, test: Array) -> Split:
        """In a backtest, a fold trains on all earlier rows, as a refitted model does."""
        is_tested = test[rows.indices]
        if self.split_by is None or not self.is_by_time:
            return replace(self._validation(rows.where(~is_tested)), test=test)
        times = _splitting_column(self.split_by, rows).numbers()
        is_later = times > times[is_tested].max()
        split = replace(self, split_by=None)._validation(rows.where(~is_tested & ~is_later))
        return replace(split, test=test, unused=rows.over_table(is_later))

    @property
    def _seed(self) -> int:
        training = self.training
        return training.seed if training.split_seed is None else training.split_seed

    def _validation(self, rows: Rows) -> Split:
        if not self.share:
            return Split()
        if self.members > 1 and self.split_by is None and self.training.split_seed is None:
            return Split(member_masks=rows.over_table(self._member_masks(rows)))
        return Split(validation=rows.over_table(self._held_out(rows)))

    def _try_largest_folds(self, rows: Rows, fold_of_row: Array) -> None:
        """Refuse now what a fold would find later. The first in time, or else the largest, have
        the fewest rows to split.
        """
        largest_first = np.argsort(-np.bincount(fold_of_row)[1:], kind="stable") + 1
        for fold in [1] if self.is_by_time else largest_first[: max(2, _ROWS_TO_TRY // len(rows))]:
            try:
                self._fold(rows, rows.over_table(fold_of_row == fold))
            except Problem as problem:
                problem.detail = f"Without the rows that fold {fold} tests: {problem.detail}"
                raise

    def _strata(self, rows: Rows) -> tuple[Array, bool]:
        """What to spread held-out rows evenly over, and whether those are classes."""
        if (classes := rows.classes(self.objective)) is not None:
            return classes, True
        return rows.truths[0][:, 0] if rows.lengths is None else rows.lengths, False

    def _member_masks(self, rows: Rows) -> Array:
        strata, are_classes = self._strata(rows)
        masks = splitting.member_masks(strata, self.share, self._seed, are_classes, self.members)
        if any(held.all() or not held.any() for held in masks):
            detail = (
                f"There are too few rows ({len(rows)}) for each of {self.members} members to hold "
                f"out a share of {self.share}. Set `training.members` to 1."
            )
            raise Problem("cannot_split", detail, field="training.validation")
        return np.array(masks)

    def _held_out(self, rows: Rows) -> Array:
        if self.split_by is None:
            strata, are_classes = self._strata(rows)
            held = splitting.stratified(strata, self.share, self._seed, are_classes)
            field, cause = "training.validation", f"There are too few rows ({len(rows)})"
        else:
            column = _splitting_column(self.split_by, rows)
            field, cause = "training.split_by", f"{quote(column.name)} has only one value"
            if self.is_by_time:
                held = splitting.by_time(column.numbers(), self.share)
            else:
                held = splitting.by_group(_groups(column), self.share, self._seed)
        if not held.any():
            detail = f"{cause}, so none can be held out. Set `training.validation` to 0."
            raise Problem("cannot_split", detail, field=field)
        return held

    def _folds(self, rows: Rows, count: int) -> Array:
        strata, are_classes = self._strata(rows)
        if self.split_by is None:
            units, folds = "rows", splitting.folds(strata, self._seed, count)
        else:
            column = _splitting_column(self.split_by, rows)
            if self.is_by_time:
                units = f"times after the first in {quote(column.name)}"
                folds = splitting.folds_by_time(column.numbers(), count) - 1
            else:
                classes = strata if are_classes else np.zeros(len(rows))
                units = f"groups in {quote(column.name)}"
                folds = splitting.folds_by_group(_groups(column), classes, self._seed, count)
        if (filled := folds.max() + 1) < count:
            detail = f"There are too few {units} ({filled}) for {count} folds."
            raise Problem("cannot_split", detail, field="folds")
        return (folds + 1).astype(np.uint8)


def _splitting_column(split_by: Column, rows: Rows) -> Scalars:
    if not isinstance(split_by, Scalars):
        detail = f"`split_by` needs groups or dates, and {quote(split_by.name)} holds neither."
        raise Problem("cannot_split", detail, field="training.split_by", column=split_by.name)
    return split_by.take(rows.indices)


def _groups(column: Scalars) -> Array:
    levels = find_levels(column)
    return LevelIndex(sorted(levels.labels), levels.match_case).look_up(column)
