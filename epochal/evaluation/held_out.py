"""The rows that a model's job held out, and its answers for them as a stranger to each."""

from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection

from epochal.app.jobs import inputs
from epochal.app.jobs import store as jobs
from epochal.app.models import store as models
from epochal.limits import Limits
from epochal.model.document import TrainedModel
from epochal.planning.planner import prepare
from epochal.planning.rows import Rows
from epochal.problems import Problem
from epochal.spec.job import JobSpec
from epochal.tables.columns import Array
from gpu_engine import Examples


@dataclass(frozen=True)
class HeldOut:
    model: TrainedModel
    rows: Rows
    training_rows: Rows
    masks: Array | None  # [member, one of `rows`]: whether it held that row out. None: all did

    @classmethod
    def of(cls, model: TrainedModel, job: inputs.Inputs) -> "HeldOut":
        """Planning a job again splits its rows as before."""
        plan = prepare(*job)
        if plan.member_masks:
            masks = np.array(plan.member_masks)
            is_held = np.asarray(masks.any(axis=0))
            rows = plan.training_rows.where(is_held)
            return cls(model, rows, plan.training_rows, masks[:, is_held])
        if plan.validation_rows is None:
            raise _none("its job trained on every row")
        return cls(model, plan.validation_rows, plan.training_rows, None)

    def predict(self, examples: Examples, indices: Array) -> list[Array]:
        """Answer for the table's rows at `indices`, each by the members that never saw it."""
        if self.masks is None:
            return self.model.predict(examples)
        masks = self.masks[:, np.searchsorted(self.rows.indices, indices)]
        shares = (masks / masks.sum(axis=0)).astype(np.float32)
        outputs = [member.predict(examples) for member in self.model.members]
        return self.model.decode(np.einsum("mr,mr...->r...", shares, outputs), examples)


def load_job(
    connection: Connection, model_id: str, model: TrainedModel, limits: Limits
) -> inputs.Inputs:
    """What the job that made the model was given."""
    if model.file.forecaster:
        raise _none("a forecast is scored on the ends of whole series")
    job_id = models.get(connection, model_id).job_id
    if job_id is None:
        raise _none("it was imported, or its job was deleted")
    try:
        spec = JobSpec.model_validate(jobs.get(connection, job_id).spec)
        return inputs.load(connection, spec, limits)
    except Problem as problem:
        if not problem.code.endswith("_not_found"):
            raise
        raise _none("its job, or what that job used, was deleted") from problem


def _none(reason: str) -> Problem:
    detail = f"The model has no held-out rows to show: {reason}. Score it on a dataset instead."
    return Problem("no_held_out_rows", detail, field="held_out")
