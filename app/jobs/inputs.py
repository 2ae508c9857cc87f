"""What a job refers to. The API loads it to plan the job, and a worker to train."""

from contextlib import suppress

from sqlalchemy import Connection

from epochal.app.datasets import store as datasets
from epochal.app.models import store as models
from epochal.app.references import referred_to_by
from epochal.limits import Limits
from epochal.memory import reserve
from epochal.model.document import TrainedModel
from epochal.planning.plan import Inputs
from epochal.planning.stacking import stack
from epochal.problems import Problem
from epochal.spec.job import JobSpec, TrainingSpec
from epochal.tables import Table


def load(
    connection: Connection, spec: JobSpec, limits: Limits, inline: Table | None = None
) -> Inputs:
    table, base, validation = inline, None, None
    if table is None:
        with referred_to_by("dataset"):
            table = _load_stacked(connection, spec, limits)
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


def _load_stacked(connection: Connection, spec: JobSpec, limits: Limits) -> Table:
    if len(spec.dataset_ids) > 1:
        size = sum(datasets.stored_bytes(connection, each) for each in spec.dataset_ids)
        limits.check_unpacked(size, "Read as one table, the data")
        reserve(size, "The datasets as one table")
    return stack({each: datasets.load(connection, each) for each in spec.dataset_ids}, spec, limits)


def validation_id(training: TrainingSpec) -> str | None:
    return training.validation if isinstance(training.validation, str) else None
