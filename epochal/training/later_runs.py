"""Runs that follow a job's first: they count in its progress, and add nothing to its curve."""

from collections.abc import Sequence

from epochal.planning.plan import Plan
from epochal.training.ensemble import Trainer
from gpu_engine import Progress


class Runs:
    """`later` has the epochs that each later run is expected to take, over about `rows` rows."""

    def __init__(self, trainer: Trainer, later: Sequence[int], rows: int) -> None:
        self._trainer, self._later, self._rows = trainer, later, rows
        self._epoch = self._begun = 0

    def next_trainer(self) -> Trainer:
        """To be called for each run, once those before it have ended."""
        run, self._begun = self._begun, self._begun + 1
        done, waiting = self._epoch, sum(self._later[run:])

        def report(progress: Progress) -> None:
            self._epoch = done + progress.epoch
            self._trainer.on_progress(
                progress._replace(
                    points=[] if run else progress.points,
                    epoch=self._epoch,
                    epochs=done + progress.epochs + waiting,
                    eta_s=progress.eta_s + waiting * self._rows / progress.samples_per_s,
                )
            )

        return self._trainer._replace(on_progress=report)


def epochs_of(plan: Plan) -> int:
    return plan.spec.training.epochs * plan.spec.training.members
