"""The training loop: epochs, validation, stopping and progress."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from gpu_engine.backends.array import ArrayBackend
from gpu_engine.backends.interface import Backend
from gpu_engine.backends.selection import select_backend
from gpu_engine.definition.training import Training
from gpu_engine.examples import Examples
from gpu_engine.graph.values import Array
from gpu_engine.model import Model
from gpu_engine.session import LOSS, TRAIN, VALIDATE, Session
from gpu_engine.shuffling import shuffles

StopReason = Literal["epochs", "patience", "error_threshold", "timeout"]

REPORT_SECONDS = 0.1
_CALL_SECONDS = 0.05  # how long one call into a back end should last, so that reports stay prompt
_FASTEST_CALL_GROWTH = 8
_LARGE_LOSS = 100
_EXPLOSION = 1000  # times the loss before training


class CurvePoint(NamedTuple):
    epoch: int
    loss: float
    val_loss: float | None


class Progress(NamedTuple):
    points: list[CurvePoint]
    """Those since the last report."""

    epoch: int
    epochs: int
    samples_per_s: float
    eta_s: float


@dataclass(frozen=True)
class Outcome:
    model: Model
    stop_reason: StopReason
    epochs: int
    best_epoch: int
    """The epoch that `model` is from: the best in validation or, without validation, the last."""

    error: float
    samples_per_s: float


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
) -> Outcome:
    """Train on from `model`. An exception from `on_progress` ends the run and passes through."""
    if not len(examples):
        raise ValueError("There are no examples to train on.")
    session = Session(model, training, examples, validation, backend or select_backend("auto"))
    run = _Run(session, training, len(examples), model.epochs, on_progress or (lambda _: None))
    try:
        outcome = run.until_stopped()
    except Diverged:
        run.report()
        raise
    run.report()
    # A short run can explode and yet stay finite. The costly comparison is made only in doubt.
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


class _Run:
    def __init__(
        self,
        session: Session,
        training: Training,
        rows: int,
        earlier_epochs: int,
        on_progress: Callable[[Progress], None],
    ) -> None:
        self._session = session
        self._training = training
        self._rows = rows
        self._on_progress = on_progress
        self._in_order = {
            name: np.arange(len(runner.outputs[LOSS])) for name, runner in session.runners.items()
        }
        self._orders = (
            shuffles(rows, training.seed, earlier_epochs)
            if training.shuffle
            else itertools.repeat(self._in_order[TRAIN])
        )
        self._steps_per_call = dict.fromkeys(session.runners, 1)
        self.losses: list[float] = []
        self._unreported: list[CurvePoint] = []
        self._samples = 0
        self._started = self._reported = self._now = time.perf_counter()

    def until_stopped(self) -> Outcome:
        machine = self._session.machine
        best_loss, best_epoch, best_state = math.inf, 0, None
        while True:
            point = self._epoch()
            watched = point.loss if point.val_loss is None else point.val_loss
            if watched < best_loss:
                best_loss, best_epoch = watched, point.epoch
                if point.val_loss is not None:
                    best_state = machine.read_state()
            if reason := self._stop_reason(point, best_epoch):
                break
        if best_state is None:
            best_epoch, best_state = point.epoch, machine.read_state()
        # The last update comes after the last loss, so the loss cannot vouch for it.
        if not all(np.isfinite(tensor).all() for tensor in best_state.values()):
            raise Diverged(best_epoch, "the weights are no longer finite")
        model = self._session.model_from(best_state, best_epoch)
        return Outcome(model, reason, point.epoch, best_epoch, point.loss, self._speed())

    def report(self) -> None:
        points, self._unreported = self._unreported, []
        epochs, speed = self._training.epochs, self._speed()
        left = (epochs * self._rows - self._samples) / speed
        if self._training.timeout_s:
            left = min(left, max(0, self._started + self._training.timeout_s - self._now))
        self._on_progress(Progress(points, len(self.losses), epochs, speed, left))
        self._reported = time.perf_counter()

    def _epoch(self) -> CurvePoint:
        session = self._session
        step = session.first_step + len(self.losses) * session.steps_per_epoch
        loss = self._mean_loss(TRAIN, next(self._orders), step)
        val_loss = None
        if VALIDATE in session.runners:
            val_loss = self._mean_loss(VALIDATE, self._in_order[VALIDATE], step)
        point = CurvePoint(len(self.losses) + 1, loss, val_loss)
        self.losses.append(loss)
        self._unreported.append(point)
        return point

    def _mean_loss(self, program: str, order: Array, step: int) -> float:
        """Visit all rows, in calls that are short enough to report between."""
        runner, batch_size = self._session.runners[program], self._session.batch_sizes[program]
        start = 0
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
                self._samples += stop - start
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

    def _stop_reason(self, point: CurvePoint, best_epoch: int) -> StopReason | None:
        training = self._training
        if training.error_threshold is not None and point.loss <= training.error_threshold:
            return "error_threshold"
        if point.epoch == training.epochs:
            return "epochs"
        if training.patience and point.epoch - best_epoch >= training.patience:
            return "patience"
        if training.timeout_s and self._now - self._started >= training.timeout_s:
            return "timeout"
        return None

    def _speed(self) -> float:
        return self._samples / max(self._now - self._started, 1e-9)
