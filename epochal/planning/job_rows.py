"""A table's rows in the parts that a plan gives them."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from epochal.features import metrics
from epochal.features.preprocessing import Preprocessing
from epochal.model.document import ModelFile
from epochal.planning.objective import Objective
from epochal.planning.plan import Plan
from epochal.planning.rows import Rows, bind_with_targets
from epochal.planning.selection import hints_of
from epochal.problems import Problem
from epochal.tables import Table
from epochal.tables.columns import Array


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
        return cls(training, validation, masks, marked(split.test))

    @property
    def holds_rows_out(self) -> bool:
        return self.validation is not None or self.member_masks is not None

    def score(self, file: ModelFile, rows: Rows, decoded: list[Array]) -> dict[str, Any]:
        """The metrics of these answers, beside a baseline that knows only the training rows."""
        return metrics.report(file.task, file.targets, self.training.truths, rows.truths, decoded)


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
        return Rows.with_targets(columns, objective, [])
    except Problem as problem:
        problem.detail, problem.field = f"In the validation dataset: {problem.detail}", field
        raise
