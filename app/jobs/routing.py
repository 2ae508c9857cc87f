"""Which workers may take a job. A large `auto` job is left to those with a GPU while one lives."""

from sqlalchemy import Connection, case, exists, select

from epochal.app.database.connection import Now
from epochal.app.database.schema import jobs, workers
from epochal.app.datasets import store as datasets
from epochal.planning.plan import Plan
from gpu_engine.backends.selection import suits_a_gpu
from gpu_engine.compiler.memory import ceil_div
from gpu_engine.lowering.forward import Forward
from gpu_engine.session import loss_program

_A_GPU_WORKER_LIVES = exists().where(workers.c.device == "cuda", workers.c.expires_at > Now())

NEEDED_DEVICE = case(
    (jobs.c.prefers_gpu & _A_GPU_WORKER_LIVES, "cuda"), else_=jobs.c.requested_device
)
"""The `device` that a worker must accept to take the job at this moment."""


def needed_device(connection: Connection, job_id: str) -> str:
    device: str = connection.execute(select(NEEDED_DEVICE).where(jobs.c.id == job_id)).scalar_one()
    return device


def prefers_gpu(connection: Connection, plan: Plan, inline_rows: int = 0) -> bool:
    """Whether to leave the job to a GPU worker. Without one, no time is spent on sizing it."""
    if plan.spec.device != "auto" or not connection.scalar(select(_A_GPU_WORKER_LIVES)):
        return False
    training = plan.spec.training
    rows = inline_rows or sum(datasets.get(connection, id).rows for id in plan.spec.dataset_ids)
    forward = Forward(plan.network, plan.preprocessing.shapes, plan.objective.loss, training=True)
    step = loss_program(forward, training, rows, labels=False, weighted=False)
    return suits_a_gpu(step, training.epochs * ceil_div(rows, step.batch_size))
