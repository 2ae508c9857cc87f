"""The training loop: epochs, validation, stopping and progress."""

import itertools
import logging
import math
import time
from array import array
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpu_engine.backends.array import ArrayBackend
from gpu_engine.backends.interface import Backend, Machine
from gpu_engine.backends.selection import select_backend
from gpu_engine.checkpoint import Checkpoint, StopReason, format_1_signature, signature
from gpu_engine.definition.training import Training
from gpu_engine.examples import Examples
from gpu_engine.graph.values import Array, Program
from gpu_engine.model import Model
from gpu_engine.session import LOSS, TRAIN, VALIDATE, Session
from gpu_engine.shuffling import shuffles

logger = logging.getLogger(__name__)

REPORT_SECONDS = 0.1
_CALL_SECONDS = 0.05  # how long one call into a back end should last, so that reports stay prompt
_FASTEST_CALL_GROWTH = 8
_LARGE_LOSS = 100
_EXPLOSION = 1000  # times the loss before training


class CurvePoint(NamedTuple):
    epoch: int
    loss: float
    val_loss: float | None
    member: int | None = None
    """For a caller that joins the curves of several networks."""


class Progress(NamedTuple):
    points: list[CurvePoint]
    """The points added since the last report."""

    epoch: int
    epochs: int
    samples_per_s: float
    eta_s: float
    checkpoint: Callable[[], Checkpoint]
    """Copies the run as it stands. To be called during the report."""


@dataclass(frozen=True)
class Outcome:
    model: Model
    stop_reason: StopReason
    epochs: int
    best_epoch: int
    """The epoch that `model` is from: the best in validation or, without validation, the last."""

    error: float
    samples_per_s: float
    checkpoint: Checkpoint
    """Resuming from it gives this outcome again, without training."""


class Diverged(ArithmeticError):
    def __init__(self, epoch: int, what: str) -> None:
        super().__init__(
            f"Training diverged in epoch {epoch}: {what}. "
            "Lower the learning rate, set clip_norm or scale the data."
        )
        self.epoch = epoch


def train(
    model: Model,
    training: Training,
    examples: Examples,
    validation: Examples | None = None,
    *,
    backend: Backend | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    on_start: Callable[[], None] = lambda: None,
    resume: Checkpoint | None = None,
) -> Outcome:
    """Train on from `model`. An exception from `on_progress` ends the run and passes through.

    With `resume`, from a call with the same arguments, the outcome and the points reported are
    those of that call had it not been interrupted. A checkpoint of another run is passed over.
    """
    if not len(examples):
        raise ValueError("There are no examples to train on.")
    backend = backend or select_backend("auto")
    arguments = model, training, examples, validation
    run_signature = signature(*arguments)
    if resume and resume.format == 1 and resume.signature == format_1_signature(*arguments):
        resume = replace(resume, signature=run_signature, format=2)
    if resume and resume.signature == run_signature:
        backend = _Restoring(backend, resume.state)
    else:
        if resume:
            logger.warning("training anew, as the checkpoint is of another model, data or options")
        nothing = np.empty(0)
        resume = Checkpoint(run_signature, {}, {}, 0, nothing, nothing, nothing, 0, None)
    session = Session(model, training, examples, validation, backend)
    on_start()
    run = _Run(session, training, model.epochs, resume, on_progress or (lambda _: None))
    try:
        outcome = run.until_stopped()
    except Diverged:
        run.report()
        raise
    run.report()
    # A short run can explode and yet stay finite. Measuring the loss before training takes a pass
    # over the data, so it is done only if the final loss looks suspicious.
    first, kept = run.losses[0], run.losses[outcome.best_epoch - 1]
    if kept > max(_LARGE_LOSS, first / 2):
        before = _mean_loss_of(model, training, examples)
        if kept > _EXPLOSION * before:
            raise Diverged(outcome.best_epoch, f"the loss grew from {before:.3g} to {kept:.3g}")
    return outcome


def _mean_loss_of(model: Model, training: Training, examples: Examples) -> float:
    runner = Session(model, training, examples, examples, ArrayBackend()).runners[VALIDATE]
    runner.run(np.arange(len(examples)), 0, len(examples), 0)
    return float(runner.outputs[LOSS].mean(dtype=np.float64))


@dataclass(frozen=True)
class _Restoring:
    """A back end whose machines begin with these tensors."""

    backend: Backend
    state: Mapping[str, Array]

    @property
    def name(self) -> str:
        return self.backend.name

    def load(
        self, programs: Mapping[str, Program], state: Mapping[str, Array], seed: int
    ) -> Machine:
        return self.backend.load(programs, {**state, **self.state}, seed)


class _Run:
    def __init__(
        self,
        session: Session,
        training: Training,
        earlier_epochs: int,
        start: Checkpoint,
        on_progress: Callable[[Progress], None],
    ) -> None:
        self._session = session
        self._training = training
        self._on_progress = on_progress
        counts = {name: len(runner.outputs[LOSS]) for name, runner in session.runners.items()}
        self._rows = counts[TRAIN]
        self._validation_order = np.arange(counts.get(VALIDATE, 0))
        self._orders = (
            shuffles(self._rows, training.seed, earlier_epochs + len(start.losses))
            if training.shuffle
            else itertools.repeat(np.arange(self._rows))
        )
        self._steps_per_call = dict.fromkeys(session.runners, 1)
        self._signature = start.signature
        # Not lists: a checkpoint copies them whole, and there may be millions of epochs.
        self.losses = array("d", start.losses.tobytes())
        self._val_losses = array("d", start.val_losses.tobytes())
        self._best_epoch, self._best_state = start.best_epoch, start.best_state
        self._stop_reason = start.stop_reason
        self._visited = len(start.row_losses)  # rows of this epoch
        if self._visited:
            session.runners[TRAIN].outputs[LOSS][: self._visited] = start.row_losses
        self._reported_epochs = 0
        self._reported = self._now = time.perf_counter()
        self._started = self._now - start.seconds

    def until_stopped(self) -> Outcome:
        machine = self._session.machine
        watched = self._val_losses if VALIDATE in self._session.runners else self.losses
        while self._stop_reason is None:
            self._epoch()
            if not self._best_epoch or watched[-1] < watched[self._best_epoch - 1]:
                self._best_epoch = len(watched)
                if self._val_losses:
                    self._best_state = machine.read_state()
            self._stop_reason = self._reason_to_stop()
        if not self._best_state:
            self._best_epoch, self._best_state = len(self.losses), machine.read_state()
        # The last update comes after the last loss, so a finite loss does not prove finite weights.
        if not all(np.isfinite(tensor).all() for tensor in self._best_state.values()):
            raise Diverged(self._best_epoch, "the weights are no longer finite")
        return Outcome(
            self._session.model_from(self._best_state, self._best_epoch),
            self._stop_reason,
            len(self.losses),
            self._best_epoch,
            self.losses[-1],
            self._speed(),
            self._checkpoint(),
        )

    def report(self) -> None:
        first, self._reported_epochs = self._reported_epochs, len(self.losses)
        pairs = itertools.zip_longest(self.losses[first:], self._val_losses[first:])
        points = [CurvePoint(epoch, *pair) for epoch, pair in enumerate(pairs, first + 1)]
        epochs, speed = self._training.epochs, self._speed()
        left = (epochs * self._rows - self._samples()) / speed
        if self._training.timeout_s:
            left = min(left, max(0, self._started + self._training.timeout_s - self._now))
        self._on_progress(Progress(points, len(self.losses), epochs, speed, left, self._checkpoint))
        self._reported = time.perf_counter()

    def _checkpoint(self) -> Checkpoint:
        session = self._session
        return Checkpoint(
            self._signature,
            {} if self._stop_reason else session.machine.read_state(),
            self._best_state,
            self._best_epoch,
            np.array(self.losses),
            np.array(self._val_losses),
            session.runners[TRAIN].outputs[LOSS][: self._visited].copy(),
            self._now - self._started,
            self._stop_reason,
        )

    def _epoch(self) -> None:
        session = self._session
        step = session.first_step + len(self.losses) * session.steps_per_epoch
        loss = self._mean_loss(TRAIN, next(self._orders), self._visited, step)
        if VALIDATE in session.runners:
            self._val_losses.append(self._mean_loss(VALIDATE, self._validation_order, 0, step))
        self.losses.append(loss)
        self._visited = 0

    def _mean_loss(self, program: str, order: Array, start: int, step: int) -> float:
        """Visit the rows from `start` on, in calls that are short enough to report between."""
        runner, batch_size = self._session.runners[program], self._session.batch_sizes[program]
        while start < len(order):
            steps = self._steps_per_call[program]
            stop = min(start + steps * batch_size, len(order))
            before = time.perf_counter()
            runner.run(order, start, stop, step + start // batch_size)
            self._now = time.perf_counter()
            pace = (stop - start) / batch_size / max(self._now - before, 1e-9)
            fitting = max(1, int(pace * _CALL_SECONDS))
            self._steps_per_call[program] = min(fitting, steps * _FASTEST_CALL_GROWTH)
            if program == TRAIN:
                self._visited = stop
            if self._now - self._reported >= REPORT_SECONDS:
                self._check_finite(runner.outputs[LOSS][start:stop].max())
                self.report()
            start = stop
        total = np.add.reduce(runner.outputs[LOSS], axis=None, dtype=np.float64)
        return self._check_finite(float(total) / len(order))

    def _check_finite(self, loss: float) -> float:
        if not math.isfinite(loss):
            raise Diverged(len(self.losses) + 1, "the loss is no longer finite")
        return loss

    def _reason_to_stop(self) -> StopReason | None:
        training, epoch = self._training, len(self.losses)
        if training.error_threshold is not None and self.losses[-1] <= training.error_threshold:
            return "error_threshold"
        if epoch == training.epochs:
            return "epochs"
        if training.patience and epoch - self._best_epoch >= training.patience:
            return "patience"
        if training.timeout_s and self._now - self._started >= training.timeout_s:
            return "timeout"
        return None

    def _samples(self) -> int:
        return len(self.losses) * self._rows + self._visited

    def _speed(self) -> float:
        return self._samples() / max(self._now - self._started, 1e-9)
