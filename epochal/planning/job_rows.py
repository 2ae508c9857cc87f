"""A table's rows in the parts that a plan gives them."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from epochal.features import metrics
from epochal.features.preprocessing import Preprocessing
from epochal.model.document import ModelFile
from epochal.planning.objective import Objective
from epochal.planning.plan import Plan
from epochal.planning.rows import Rows, bind_with_targets
from epochal.planning.selection import hints_of
from epochal.planning.weights import read_weights
from epochal.problems import Problem
from epochal.tables import Table
from epochal.tables.columns import Array

MOST_SCORED_NUMBERS = 2**24


@dataclass(frozen=True)
class JobRows:
    baseline_name: ClassVar[str] = "a constant guess"

    training: Rows
    validation: Rows | None = None
    member_masks: Array | None = None  # or else [member, training row], True if held out
    test: Rows | None = None

    @classmethod
    def of(cls, plan: Plan, rows: Rows, validation_table: Table | None) -> Self:
        def marked(mask: Array | None) -> Rows | None:
            return None if mask is None else rows.where(mask[rows.indices])

        split = plan.split
        training, validation = split.training_rows(rows), marked(split.validation)
        if isinstance(plan.spec.training.validation, str):
            validation = rows_of_dataset(validation_table, plan.preprocessing, plan.objective)
        masks = None if split.member_masks is None else split.member_masks[:, training.indices]
        if test := marked(split.test):
            test = test.where(_sampled(np.ones(len(test), bool), test, plan.objective.outputs))
        return cls(training, validation, masks, test)

    @property
    def held_out_count(self) -> int:
        masks = self.member_masks
        return len(self.validation or ()) if masks is None else int(masks.any(axis=0).sum())

    @property
    def holds_rows_out(self) -> bool:
        return self.validation is not None or self.member_masks is not None

    def scored(self, outputs: int) -> Array | None:
        """Marks the rows to score, among those of `validation` or else of `training`."""
        if self.validation:
            return _sampled(np.ones(len(self.validation), bool), self.validation, outputs)
        if self.member_masks is None:
            return None
        return _sampled(np.asarray(self.member_masks.any(axis=0)), self.training, outputs)

    def score(self, file: ModelFile, rows: Rows, decoded: list[Array]) -> dict[str, Any]:
        """The metrics of these answers, beside a baseline that knows only the training rows."""
        return metrics.report(file.task, file.targets, self.training, rows, decoded)


def _sampled(is_held_out: Array, rows: Rows, outputs: int) -> Array:
    """A label is one number, and its answer one for each class. If those are too many, sample."""
    if all(truth.ndim > 1 for truth in rows.all_truths):
        return is_held_out
    numbers_a_row = outputs * (1 if rows.lengths is None else rows.lengths.mean())
    most, places = max(1, int(MOST_SCORED_NUMBERS / numbers_a_row)), np.flatnonzero(is_held_out)
    if len(places) <= most:
        return is_held_out
    sample = np.random.default_rng(0).choice(places, most, replace=False)
    return np.bincount(sample, minlength=len(is_held_out)) > 0


def rows_of_dataset(
    validation: Table | None, preprocessing: Preprocessing, objective: Objective
) -> Rows:
    field = "training.validation"
    if validation is None:
        detail = "The model in `from_model` was validated on a dataset. Give `validation` again."
        raise Problem("conflicting_fields", detail, field=field)
    try:
        columns = bind_with_targets(
            preprocessing, objective, validation.columns, hints_of(validation)
        )
        weights = read_weights(objective.weight, validation.columns, hints_of(validation))
        return Rows.with_targets(columns, objective, []).weighted(weights)
    except Problem as problem:
        problem.detail, problem.field = f"In the validation dataset: {problem.detail}", field
        raise
