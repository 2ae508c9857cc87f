"""The values that trials are pruned by: the lowest loss after each tenth of a network's epochs.

They are taken by tenths so that a long run is not set against the end of a short one. Of an
ensemble, the first member is followed.
"""

from typing import NamedTuple

from sqlalchemy import Connection

from epochal.app.jobs import curve
from epochal.app.jobs.store import JobView
from epochal.app.status import Status
from epochal.kinds import kind_of_job
from epochal.planning.objective import last_activation
from epochal.spec.job import JobSpec

_PARTS = 10
_MOST_POINTS = 10_000


class IntermediateValues(NamedTuple):
    loss_scale: str  # losses can be compared only where this is the same
    losses: list[float]


def due(job: JobView) -> int:
    """How many tenths the job has passed."""
    if job.status is Status.SUCCEEDED:
        return _PARTS
    if job.status is not Status.RUNNING or not job.progress.epoch:
        return 0
    return min(_PARTS, _PARTS * job.progress.epoch // _epochs(JobSpec.model_validate(job.spec)))


def has_far_to_go(job: JobView) -> bool:
    return job.status is Status.RUNNING and job.progress.epoch < 0.9 * job.progress.epochs


def read(connection: Connection, job: JobView) -> IntermediateValues | None:
    spec = JobSpec.model_validate(job.spec)
    points = curve.read(connection, job.id, max_points=_MOST_POINTS).points
    if not points:
        return None
    losses = {p.epoch: p.loss if p.val_loss is None else p.val_loss for p in points}
    ends = [max(1, part * _epochs(spec) // _PARTS) for part in range(1, due(job) + 1)]
    training = spec.training
    scale = [
        training.loss,
        training.label_smoothing,
        training.class_weight,
        training.members,
        spec.preprocess,
    ]
    return IntermediateValues(
        repr([*scale, last_activation(spec.network)]),  # which decides how targets are scaled
        [min(loss for epoch, loss in losses.items() if epoch <= end) for end in ends],
    )


def _epochs(spec: JobSpec) -> int:
    return kind_of_job(spec).epochs(spec)
