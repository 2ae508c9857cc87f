"""Decides when a job is checkpointed, stores the checkpoints and goes on from them."""

import logging
import threading
import time
from collections.abc import Callable
from contextvars import copy_context

from epochal.app.database import blobs
from epochal.app.database.connection import OUTAGES, Database
from epochal.app.jobs import checkpoints
from epochal.app.jobs.transitions import LeaseLost
from epochal.workers.reporter import Reporter, WorkerStopping
from gpu_engine import (
    Backend,
    Checkpoint,
    Examples,
    Model,
    Outcome,
    Progress,
    Training,
    UnreadableCheckpoint,
    train,
)

log = logging.getLogger(__name__)

SHORTEST_INTERVAL_SECONDS = 1
TRAINING_PER_CHECKPOINT = 50  # in time, so that checkpoints take 2% of a run even on a single core
# Until one is measured: weights and two moments, now and at best, written at 100 MB/s.
_GUESSED_SECONDS_PER_PARAMETER = 6 * 4 / 100e6
_FASTEST_INTERVAL_GROWTH = 8  # a write that waited for a lock says little about the next


class Checkpointer:
    """Training only copies its tensors. A thread packs and writes them."""

    def __init__(self, database: Database, reporter: Reporter) -> None:
        self._database = database
        self._reporter = reporter
        self._job_id = reporter.lease.job_id
        self._runs = 0
        self._unwritten: dict[int, Checkpoint] = {}
        self._writer: threading.Thread | None = None
        self._interval = 0.0
        self._last_written = time.monotonic()

    def train(
        self,
        model: Model,
        training: Training,
        examples: Examples,
        validation: Examples | None,
        *,
        backend: Backend | None,
        on_progress: Callable[[Progress], None],
    ) -> Outcome:
        """The engine's `train`. Each attempt at a job must make the same calls in one order."""
        run, self._runs = self._runs, self._runs + 1
        if not self._interval:
            parameters = sum(tensor.size for tensor in model.parameters.values())
            self._interval = _interval_for(parameters * _GUESSED_SECONDS_PER_PARAMETER)

        def report(progress: Progress) -> None:
            try:
                on_progress(progress)
            except WorkerStopping:
                self._unwritten[run] = progress.checkpoint()
                raise
            started = time.monotonic()
            if not self._is_writing() and started - self._last_written >= self._interval:
                self._unwritten[run] = progress.checkpoint()
                self._start_writing(started)

        def on_start() -> None:
            if run == 0:
                log.info("%s: training began", self._job_id)

        resume = self._reporter.retry_on_outage(lambda: self._read(run))
        outcome = train(
            model,
            training,
            examples,
            validation,
            backend=backend,
            on_progress=report,
            on_start=on_start,
            resume=resume,
        )
        if not (resume and resume.stop_reason and resume.signature == outcome.checkpoint.signature):
            self._unwritten[run] = outcome.checkpoint  # for the next write that falls due
        return outcome

    def flush(self, seconds: float) -> None:
        """Write what is unwritten, as far as that can be done in the time."""
        deadline = time.monotonic() + seconds
        if self._writer:
            self._writer.join(seconds)
        if not self._is_writing():
            self._start_writing(time.monotonic()).join(deadline - time.monotonic())

    def _read(self, run: int) -> Checkpoint | None:
        with self._database.read() as connection:
            data = checkpoints.read(connection, self._job_id, run)
        if data is None:
            return None
        try:
            checkpoint = Checkpoint.from_bytes(data)
        except UnreadableCheckpoint as error:
            log.warning("%s: training anew, as a checkpoint is unreadable: %s", self._job_id, error)
            return None
        epochs = len(checkpoint.losses)
        log.info("%s: network %d resumes after %d epochs", self._job_id, run + 1, epochs)
        return checkpoint

    def _is_writing(self) -> bool:
        return self._writer is not None and self._writer.is_alive()

    def _start_writing(self, started: float) -> threading.Thread:
        self._writer = threading.Thread(
            target=copy_context().run, args=(self._write, started), name="checkpoint", daemon=True
        )
        self._writer.start()
        return self._writer

    def _write(self, started: float) -> None:
        for run in sorted(self._unwritten):
            checkpoint = self._unwritten.pop(run)
            try:
                self._store(run, checkpoint)
            except LeaseLost:
                return
            except (*OUTAGES, MemoryError) as error:
                log.warning("%s: going on without a new checkpoint: %r", self._job_id, error)
                self._unwritten.setdefault(run, checkpoint)
                self._interval *= 2
                break
        else:
            fitting = _interval_for(time.monotonic() - started)
            self._interval = min(fitting, self._interval * _FASTEST_INTERVAL_GROWTH)
        self._last_written = time.monotonic()

    def _store(self, run: int, checkpoint: Checkpoint) -> None:
        fenced = self._reporter.transaction
        with (
            blobs.staged(self._database, checkpoint.to_bytes(), self._job_id, fenced) as blob_id,
            fenced() as connection,
        ):
            checkpoints.put(connection, self._job_id, run, blob_id)


def _interval_for(cost_seconds: float) -> float:
    return max(SHORTEST_INTERVAL_SECONDS, TRAINING_PER_CHECKPOINT * cost_seconds)
