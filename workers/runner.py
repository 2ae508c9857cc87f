"""Runs one job, from its claim to its last write. The SQL poller and the RQ worker both call it."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass

from app.background import StopFlag
from app.database import blobs
from app.database.connection import OUTAGES, Database
from app.fleet.store import Worker
from app.jobs import inputs, transitions
from app.jobs import store as jobs
from app.jobs.spec import JobSpec
from app.jobs.transitions import Lease, LeaseLost
from app.models import store as models
from app.models.store import ModelView
from app.problems import Notice, Problem
from app.settings import Settings
from gpu_engine import (
    DeviceUnavailable,
    Diverged,
    GpuInfo,
    GpuLost,
    GpuOutOfMemory,
    select_backend,
)
from workers.fitting import Fitted, fit
from workers.reporter import Reporter, WorkerStopping

log = logging.getLogger(__name__)


@dataclass
class Runner:
    settings: Settings
    database: Database
    worker: Worker
    gpu: GpuInfo | None
    stopping: StopFlag
    gpu_fault: GpuLost | None = None

    def run(self, job_id: str) -> None:
        """Train the job if it is still to be had. Calling this twice for one job is harmless."""
        try:
            with self.database.write() as connection:
                lease = transitions.claim(
                    connection, job_id, self.worker, self.settings.lease_seconds
                )
            if lease:
                log.info("%s: attempt %d started", job_id, lease.attempt)
                self._attempt(lease)
        except LeaseLost:
            log.info("%s: cancelled, or taken over by another worker", job_id)
        except OUTAGES as error:
            log.error("%s: left for a later attempt, as the database failed: %s", job_id, error)

    def _attempt(self, lease: Lease) -> None:
        reporter = Reporter(self.database, lease, self.stopping)
        try:
            self._train_and_publish(lease, reporter)
        except (LeaseLost, *OUTAGES):
            raise
        except WorkerStopping:
            with reporter.transaction() as connection:
                transitions.release(connection, lease)
            log.info("%s: handed back", lease.job_id)
        except GpuLost as error:
            log.error("%s: the GPU failed", lease.job_id, exc_info=True)
            self.gpu_fault = error
            self.stopping.set()
            with reporter.transaction() as connection:
                transitions.retry_or_fail(connection, lease, _as_problem(error))
        except Exception as error:
            problem = _as_problem(error)
            is_bug = problem.code == "internal_error"
            log.warning("%s: failed: %s", lease.job_id, problem.detail, exc_info=is_bug)
            with reporter.transaction() as connection:
                transitions.fail(connection, lease, problem)

    def _train_and_publish(self, lease: Lease, reporter: Reporter) -> None:
        with ExitStack() as staging:
            with reporter.reporting():
                with self.database.read() as connection:
                    job = jobs.get(connection, lease.job_id)
                # An earlier attempt's GPU says nothing about this one's.
                reporter.warn([each for each in job.warnings if each.code != "gpu_fallback"])
                spec = JobSpec.model_validate(job.spec)
                fitted = self._fit(spec, reporter)
                summary = fitted.model.describe()
                blob_id = staging.enter_context(blobs.staged(self.database, fitted.model.to_json()))
            # One transaction: there is a model exactly if the job succeeded.
            with reporter.transaction() as connection:
                model = models.add(
                    connection,
                    summary,
                    blob_id,
                    name=spec.name,
                    promote=spec.promote,
                    job_id=job.id,
                )
                warnings = [*reporter.warnings, *fitted.warnings, *_serving_warnings(model)]
                transitions.succeed(
                    connection,
                    lease,
                    model_id=model.id,
                    metrics=fitted.metrics,
                    stop_reason=fitted.stop_reason,
                    warnings=list(dict.fromkeys(warnings)),
                )
        log.info("%s: succeeded with %s", job.id, model.id)

    def _fit(self, spec: JobSpec, reporter: Reporter) -> Fitted:
        backend = select_backend(
            spec.device if self.gpu else "cpu",
            self.worker.threads,
            gpu=self.gpu.number if self.gpu else None,
            tf32=self.settings.tf32,
            on_placement=reporter.on_placement,
        )
        with self.database.read() as connection:
            loaded = inputs.load(connection, spec, self.settings)
        return fit(*loaded, backend, reporter.on_progress)


def _serving_warnings(model: ModelView) -> list[Notice]:
    if model.name is None or model.serving:
        return []
    detail = (
        f"This is version {model.version} of {model.name!r}, and another version is serving. "
        f"Ask for '{model.name}:{model.version}', or promote it with PUT /models/{{name}}/serving."
    )
    return [Notice(code="not_serving", detail=detail)]


def _as_problem(error: Exception) -> Problem:
    match error:
        case Problem():
            return error
        case Diverged():
            return Problem("diverged", str(error))
        case GpuLost():
            return Problem(
                "gpu_failed",
                f"The GPU failed in the last of {transitions.MAX_ATTEMPTS} attempts at this job "
                f'({error}). Check the GPU and its driver, or set "device": "cpu".',
            )
        case GpuOutOfMemory():
            return Problem(
                "out_of_memory",
                "The GPU ran out of memory. Use a smaller batch_size or network, or the CPU.",
            )
        case MemoryError():
            return Problem(
                "out_of_memory",
                "The worker ran out of memory. Use a smaller batch_size, network or dataset.",
            )
        case DeviceUnavailable():
            return Problem("device_unavailable", str(error))
    detail = f"Epochal failed with {type(error).__name__}. The worker's log has the cause."
    return Problem("internal_error", detail)
