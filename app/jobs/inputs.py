"""What a job refers to. The API loads it to plan the job, and the worker to train."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from sqlalchemy import Connection

from epochal.app.datasets import store as datasets
from epochal.app.models import store as models
from epochal.limits import Limits
from epochal.model.document import TrainedModel
from epochal.problems import Problem
from epochal.spec.job import JobSpec, TrainingSpec
from epochal.tables import Table


class Inputs(NamedTuple):
    """The leading arguments of both `plan_job` and `fit`."""

    spec: JobSpec
    table: Table
    validation: Table | None
    base: TrainedModel | None


def load(
    connection: Connection, spec: JobSpec, limits: Limits, inline: Table | None = None
) -> Inputs:
    table, base, validation = inline, None, None
    if table is None:
        with referred_to_by("dataset"):
            table = datasets.load(connection, str(spec.dataset))
    if spec.from_model is not None:
        with referred_to_by("from_model"):
            # Pinned to an id, since a name may serve another version by the time the job runs.
            base_id = models.resolve(connection, spec.from_model)
            base = TrainedModel.from_json(models.read_json(connection, base_id), limits)
        spec = spec.model_copy(update={"from_model": base_id})
    if (given := validation_id(spec.training)) is not None:
        with referred_to_by("training.validation"):
            validation = datasets.load(connection, given)
    elif base and spec.training.validation is None and (last := validation_id(base.file.training)):
        with suppress(Problem):  # if it is gone, planning asks for another
            validation = datasets.load(connection, last)
    return Inputs(spec, table, validation, base)


def validation_id(training: TrainingSpec) -> str | None:
    return training.validation if isinstance(training.validation, str) else None


@contextmanager
def referred_to_by(field: str) -> Iterator[None]:
    """A bad reference is a fault of the field that holds it, not a missing page."""
    try:
        yield
    except Problem as problem:
        problem.status, problem.field = 422, field
        raise
