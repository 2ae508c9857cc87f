"""The rows that a model's job held out, each answered by the members that never trained on it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from epochal.memory import reserve
from epochal.model.document import TrainedModel
from epochal.planning.job_rows import JobRows
from epochal.planning.rows import Rows
from epochal.problems import Problem
from epochal.tables.columns import Array
from epochal.training.ensemble import out_of_fold_outputs
from epochal.training.sizing import SCORED_NUMBER_BYTES
from gpu_engine import Examples


@dataclass(frozen=True)
class HeldOut:
    model: TrainedModel
    rows: Rows
    training_rows: Rows
    masks: Array | None  # [member, one of `rows`]: whether it held that row out. None: all did

    @classmethod
    def of(cls, model: TrainedModel, job: JobRows) -> Self:
        outputs = sum(target.outputs for target in model.file.targets)
        if (scored := job.scored(outputs)) is None:
            raise no_held_out_rows("its job trained on every row")
        rows = (job.validation or job.training).where(scored)
        entries = len(rows) if rows.lengths is None else int(rows.lengths.sum())
        encoded = 2 * len(rows) * model.file.preprocessing.row_bytes(rows.columns)
        reserve(encoded + SCORED_NUMBER_BYTES * entries * outputs, "Scoring the held-out rows")
        masks = None if job.member_masks is None else job.member_masks[:, scored]
        return cls(model, rows, job.training, masks)

    def predict(self, examples: Examples, indices: Array) -> list[Array]:
        """Answer for examples that stand for the table's rows at `indices`."""
        if self.masks is None:
            return self.model.predict(examples)
        masks = self.masks[:, np.searchsorted(self.rows.indices, indices)]
        outputs = out_of_fold_outputs(self.model.members, examples, masks)
        return self.model.decode(outputs, examples)


def no_held_out_rows(reason: str) -> Problem:
    detail = f"The model has no held-out rows to show: {reason}. Score it on a dataset instead."
    return Problem("no_held_out_rows", detail, field="held_out")
