"""The runs that follow a job's first. They add to its time left, and nothing to its curve."""

from epochal.planning.extra_splits import extra_epochs
from epochal.planning.plan import Plan
from epochal.training.ensemble import Trainer
from epochal.training.refitting import needs_refit
from gpu_engine import Progress


class Runs:
    """A trainer for each run, to be taken in order. Only a refit adds to the job's epochs."""

    def __init__(self, plan: Plan, rows: int, trainer: Trainer) -> None:
        training, splits = plan.spec.training, len(plan.extra_splits)
        self._trainer, self._rows = trainer, rows
        self._refit_epochs = training.epochs * training.members if needs_refit(plan) else 0
        self._extra_epochs = [extra_epochs(plan, splits) for _ in range(splits)]
        self._first: Progress | None = None  # the first run's latest report

    def first(self) -> Trainer:
        def report(progress: Progress) -> None:
            self._first = progress
            self._report(progress._replace(epochs=progress.epochs + self._refit_epochs))

        return self._trainer._replace(on_progress=report)

    def extra_split(self) -> Trainer:
        self._extra_epochs.pop()

        def report(progress: Progress) -> None:
            assert self._first is not None
            epoch, epochs = self._first.epoch, self._first.epochs + self._refit_epochs
            self._report(progress._replace(points=[], epoch=epoch, epochs=epochs))

        return self._trainer._replace(on_progress=report)

    def refit(self) -> Trainer:
        self._refit_epochs = 0

        def report(progress: Progress) -> None:
            assert self._first is not None
            epoch, epochs = (self._first.epoch + each for each in (progress.epoch, progress.epochs))
            self._report(progress._replace(points=[], epoch=epoch, epochs=epochs))

        return self._trainer._replace(on_progress=report)

    def _report(self, progress: Progress) -> None:
        samples = (sum(self._extra_epochs) + self._refit_epochs) * self._rows
        eta_s = progress.eta_s + samples / progress.samples_per_s
        self._trainer.on_progress(progress._replace(eta_s=eta_s))
