"""Runs one job, from its claim to its last write. The SQL poller and the RQ worker both call it."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from redis import RedisError

from epochal.app.background import StopFlag
from epochal.app.database.connection import OUTAGES, Database
from epochal.app.fleet.store import Worker
from epochal.app.jobs import folds, inputs, plans, routing, transitions
from epochal.app.jobs import store as jobs
from epochal.app.jobs.queue import JobQueue
from epochal.app.jobs.reconciler import reconcile
from epochal.app.jobs.store import JobView
from epochal.app.jobs.submission import plan_columns
from epochal.app.jobs.transitions import Lease, LeaseLost
from epochal.app.memory.budget import WorkerBudget
from epochal.app.memory.claims import Claim
from epochal.app.models import promotion
from epochal.app.settings import Settings
from epochal.app.sweeps.advancing import advance_sweeps
from epochal.pipeline import plan_fold, plan_job, reserve_for_job, train_fold, train_job, up_to_date
from epochal.planning.plan import Inputs, Plan
from epochal.problems import Problem
from epochal.spec.job import JobSpec
from epochal.training.ensemble import Trainer
from epochal.training.failures import TRAINING_FAILURES, explain_failure
from epochal.training.fitting import Fitted
from epochal.workers.checkpointing import Checkpointer
from epochal.workers.gpus import free_memory
from epochal.workers.publishing import Trained, publish, publish_fold
from epochal.workers.reporter import Reporter, WorkerStopping
from epochal.workers.waiting import WAITING, with_memory
from gpu_engine import (
    GpuInfo,
    GpuLost,
    select_backend,
)

log = logging.getLogger(__name__)


WATCH_SECONDS = 0.1
# Together these two fit in the time that a supervisor gives a worker to stop.
STUCK_SECONDS = 2
LAST_CHECKPOINT_SECONDS = 2.5
IDLE_SECONDS = 1  # jobs come in bursts, and the next one reuses the last one's GPU memory


class _LeftToAGpu(Exception):
    """The job is a large one, which was not known when it was queued."""


@dataclass
class Runner:
    settings: Settings
    database: Database
    worker: Worker
    gpu: GpuInfo | None
    stopping: StopFlag
    memory: WorkerBudget
    gpu_fault: GpuLost | None = None
    is_stuck: bool = False
    """A job that is no longer ours still computes, and only the end of the process can stop it."""

    _idle_since: float | None = None
    """When the last job ended, for as long as its GPU memory is kept."""

    # Not the main thread, which could not take a signal during a native call.
    _training_thread: ThreadPoolExecutor = field(
        default_factory=lambda: ThreadPoolExecutor(1, "training")
    )

    @property
    def takes_jobs(self) -> bool:
        return not (self.stopping.is_set or self.gpu_fault or self.is_stuck)

    @cached_property
    def queue(self) -> JobQueue | None:
        return JobQueue(self.settings.redis_url) if self.settings.redis_url else None

    def run(self, job_id: str) -> None:
        """Train the job if it is still to be had. Calling this twice for one job is harmless."""
        memory = Claim(self.memory)
        try:
            with self.database.write(durable=False) as connection:
                lease = transitions.claim(
                    connection, job_id, self.worker, self.settings.lease_seconds
                )
            if lease:
                log.info("%s: attempt %d started", job_id, lease.attempt)
                self._attempt(lease, memory)
                self._follow_up(job_id)
        except LeaseLost:
            log.info("%s: cancelled, or taken over by another worker", job_id)
        except (WorkerStopping, *OUTAGES) as error:
            log.error("%s: left for a later attempt, as the database failed: %r", job_id, error)
        if not self.is_stuck:
            memory.release()
        self._idle_since = time.monotonic()

    def rest(self) -> None:
        """Call this while there is no job. It soon frees the GPU's memory for other programs."""
        if not (self.gpu and self._idle_since and self.takes_jobs):
            return
        if time.monotonic() - self._idle_since >= IDLE_SECONDS:
            self._idle_since = None
            try:
                free_memory(self.gpu)
            except GpuLost as error:
                self.gpu_fault = error

    def _follow_up(self, job_id: str) -> None:
        """Queue what waited for a fold or trial now. The periodic rounds make up for a miss."""
        with suppress(Problem, RedisError, *OUTAGES):
            with self.database.read() as connection:
                job = jobs.get(connection, job_id)
            if self.takes_jobs and (job.parent_id or job.sweep_id):
                advance_sweeps(self.database, self.settings)
                reconcile(self.database, self.queue)

    def _attempt(self, lease: Lease, memory: Claim) -> None:
        reporter = Reporter(self.database, lease, self.stopping)
        checkpointer = Checkpointer(self.database, reporter)

        def end(transition: Callable[..., None], *cause: Problem) -> None:
            def write() -> None:
                with reporter.transaction(durable=True) as connection:
                    transition(connection, lease, *cause)

            reporter.retry_on_outage(write)

        with reporter.reporting():
            try:
                trained = self._watched(
                    partial(self._train, reporter, checkpointer, memory), reporter
                )
                if isinstance(trained, Trained):
                    publish(self.database, reporter, trained)
                else:
                    publish_fold(reporter, trained)
            except LeaseLost:
                raise
            except WorkerStopping:
                checkpointer.flush(LAST_CHECKPOINT_SECONDS)
                end(transitions.release)
                log.info("%s: handed back", lease.job_id)
            except _LeftToAGpu:
                end(transitions.leave_to_gpu)
                log.info("%s: left to a worker with a GPU", lease.job_id)
            except GpuLost as error:
                log.error("%s: the GPU failed", lease.job_id, exc_info=True)
                self.gpu_fault = error
                end(transitions.retry_or_fail, _as_problem(error))
            except Exception as error:
                problem = _as_problem(error)
                is_bug = problem.code == "internal_error"
                log.warning("%s: failed: %s", lease.job_id, problem.detail, exc_info=is_bug)
                end(transitions.fail, problem)

    def _watched[T](self, work: Callable[[], T], reporter: Reporter) -> T:
        """Training stops itself at its next report. Other work is given up on if it takes long."""
        result = self._training_thread.submit(copy_context().run, work)
        while not wait([result], WATCH_SECONDS).done:
            if reporter.is_interrupted and not wait([result], STUCK_SECONDS).done:
                self.is_stuck = True
                reporter.raise_if_interrupted()
        try:
            return result.result()
        finally:
            del result  # breaks a reference cycle that would keep the job's memory

    def _train(
        self, reporter: Reporter, checkpointer: Checkpointer, memory: Claim
    ) -> Trained | Fitted:
        job, loaded, plan = reporter.retry_on_outage(
            lambda: with_memory(partial(self._load, reporter), memory, reporter)
        )
        spec = plan.spec
        backend = select_backend(
            spec.device if self.gpu else "cpu",
            self.worker.threads,
            gpu=self.gpu.number if self.gpu else None,
            tf32=self.settings.tf32,
            on_placement=reporter.on_placement,
        )
        trainer = Trainer(backend, reporter.on_progress, checkpointer.train)
        if job.fold:
            return train_fold(plan, loaded, trainer)
        scores = reporter.retry_on_outage(lambda: self._folds(job.id)) if spec.folds else None
        fitted = train_job(plan, loaded, trainer, scores)
        verdict = reporter.retry_on_outage(
            lambda: promotion.judge(self.database, spec, fitted.model, self.settings)
        )
        return Trained(fitted, fitted.model.to_json(), spec.name, verdict)

    def _load(self, reporter: Reporter) -> tuple[JobView, Inputs, Plan]:
        with self.database.read() as connection:
            job = jobs.get(connection, reporter.lease.job_id)
            # An earlier attempt's GPU and memory say nothing about this one's.
            reporter.warn(
                [each for each in job.warnings if each.code not in ("gpu_fallback", WAITING)]
            )
            loaded = inputs.load(connection, JobSpec.model_validate(job.spec), self.settings)
            plan = plans.read(connection, job.id)
        plan = up_to_date(plan or self._plan(reporter, job, loaded), loaded)
        with self.database.read() as connection:
            if not self.gpu and routing.prefers_gpu(connection, plan):
                raise _LeftToAGpu
        reserve_for_job(plan, loaded, on_cpu=not self.gpu or plan.spec.device == "cpu")
        return job, loaded, plan

    def _plan(self, reporter: Reporter, job: JobView, loaded: Inputs) -> Plan:
        """Plan a fold, a sweep's trial or a job that an earlier release queued, and store that."""
        with self.database.read() as connection:
            plan = plans.read(connection, job.parent_id) if job.parent_id else None
        was_accepted = bool(job.columns)  # a sweep queues its trials unchecked
        plan = plan or plan_job(loaded, None if was_accepted else self.settings)
        shown = {} if was_accepted else plan_columns(plan)
        if shown:
            reporter.warn(plan.warnings)
        if job.fold:
            plan = plan_fold(plan, loaded, job.fold)
        stored = plan.to_bytes()
        with reporter.transaction() as connection:
            transitions.renew(connection, reporter.lease, **shown)
            plans.add(connection, job.id, stored)
        return plan

    def _folds(self, job_id: str) -> list[dict[str, Any]]:
        with self.database.read() as connection:
            return folds.read_metrics(connection, job_id)


def _as_problem(error: Exception) -> Problem:
    if isinstance(error, Problem):
        return error
    if isinstance(error, GpuLost):
        return Problem(
            "gpu_failed",
            f"The GPU failed in the last of {transitions.MAX_ATTEMPTS} attempts at this job "
            f'({error}). Check the GPU and its driver, or set "device": "cpu".',
        )
    if isinstance(error, TRAINING_FAILURES):
        return explain_failure(error)
    detail = f"Epochal failed with {type(error).__name__}. The worker's log has the cause."
    return Problem("internal_error", detail)
