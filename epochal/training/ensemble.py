"""Training a job's networks one after another, as one run with one curve."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from epochal.planning.objective import CLASSIFICATION_LOSSES
from epochal.problems import Notice
from epochal.spec.job import TrainingSpec
from epochal.tables.columns import Array
from gpu_engine import Backend, CurvePoint, Examples, Model, Outcome, Progress, ensemble_mean, train

_SEED_STRIDE = 0x9E3779B9  # so that jobs with neighbouring seeds share no member
_EXPLODED = 10  # times the first epoch's loss


class Trainer(NamedTuple):
    """Where and how networks train. A worker's `train` also keeps checkpoints."""

    backend: Backend | None = None
    on_progress: Callable[[Progress], None] = lambda progress: None
    train: Callable[..., Outcome] = train


class HeldOutOutputs(NamedTuple):
    """For each row that was held out, the mean outputs of the members that did not train on it."""

    chosen: Array  # which of the candidate rows these are
    examples: Examples
    outputs: Array


@dataclass(frozen=True)
class Ensemble:
    outcomes: list[Outcome]
    held_out: HeldOutOutputs | None
    first_loss: float

    @property
    def warnings(self) -> list[Notice]:
        """For a loss that has grown, but too little for the engine to call it divergence."""
        last = max(outcome.error for outcome in self.outcomes)
        if last <= _EXPLODED * max(self.first_loss, 0.01) and not self._is_absurd(last):
            return []
        detail = (
            f"The training loss began at {self.first_loss:.3g} and ended at {last:.3g}. Lower the "
            "learning rate, set `clip_norm` or scale the data."
        )
        return [Notice(code="loss_exploded", detail=detail)]

    def _is_absurd(self, loss: float) -> bool:
        """A log loss above 10 gives the truth less than one chance in 20,000."""
        return self.outcomes[0].model.loss in CLASSIFICATION_LOSSES and loss > 10

    @property
    def best_epoch(self) -> int:
        """Where on the job's curve the last member is from."""
        return sum(each.epochs for each in self.outcomes[:-1]) + self.outcomes[-1].best_epoch


def seed_of(member: int, training: TrainingSpec) -> int:
    return (training.seed + member * _SEED_STRIDE) % 2**32


def train_members(
    starts: list[Model],
    training: TrainingSpec,
    examples: Examples,
    validation: Examples | Array | None,
    scored: Array | None,
    trainer: Trainer,
) -> Ensemble:
    """`validation` is the same rows for all, or for each member a mask of the `examples`.

    `scored` marks those of its rows whose outputs are wanted.
    """
    outcomes: list[Outcome] = []
    first_losses: list[float] = []

    def report(progress: Progress) -> None:
        if not first_losses:
            first_losses.extend(point.loss for point in progress.points[:1])
        done = sum(outcome.epochs for outcome in outcomes)
        waiting = (len(starts) - len(outcomes) - 1) * training.epochs
        seconds = waiting * len(member_rows) / progress.samples_per_s
        if timeout_s:
            seconds = min(seconds, timeout_s * waiting / training.epochs)
        member = len(outcomes) + 1 if len(starts) > 1 else None
        trainer.on_progress(
            progress._replace(
                points=[
                    CurvePoint(done + point.epoch, point.loss, point.val_loss, member)
                    for point in progress.points
                ],
                epoch=done + progress.epoch,
                epochs=done + progress.epochs + waiting,
                eta_s=progress.eta_s + seconds,
            )
        )

    timeout_s = training.timeout_s and training.timeout_s / len(starts)
    for at, start in enumerate(starts):
        held_out: Examples | None
        if isinstance(validation, np.ndarray):
            member_rows, held_out = (
                _part(examples, ~validation[at]),
                _part(examples, validation[at]),
            )
        else:
            member_rows, held_out = examples, validation
        options = training.model_copy(
            update={"seed": seed_of(at, training), "timeout_s": timeout_s}
        )
        outcomes.append(
            trainer.train(
                start, options, member_rows, held_out, backend=trainer.backend, on_progress=report
            )
        )
        member_rows = held_out = (
            examples  # frees this member's rows before the next one's are copied
        )
    members = [outcome.model for outcome in outcomes]
    if validation is None or scored is None:
        return Ensemble(outcomes, None, first_losses[0])
    if isinstance(validation, Examples):
        examples, validation = validation, np.ones((len(members), len(validation)), bool)
    examples = _part(examples, scored, trim=True)
    outputs = out_of_fold_outputs(members, examples, validation[:, scored])
    return Ensemble(outcomes, HeldOutOutputs(scored, examples, outputs), first_losses[0])


def out_of_fold_outputs(members: list[Model], examples: Examples, masks: Array) -> Array:
    """Each row's mean output over the members that held it out, as `masks` has them."""
    pairs = zip(members, masks, strict=True)
    return ensemble_mean((member.predict(_part(examples, mask)) for member, mask in pairs), masks)


def _part(examples: Examples, chosen: Array, trim: bool = False) -> Examples:
    """Sequences keep their padded length, so that all members share one compiled program."""
    if chosen.all():
        return examples
    lengths = {name: array[chosen] for name, array in examples.lengths.items()}
    inputs = {name: array[chosen] for name, array in examples.inputs.items()}
    if trim:
        inputs |= {name: inputs[name][:, : steps.max()] for name, steps in lengths.items()}
    targets, weights = (
        None if array is None else array[chosen] for array in (examples.targets, examples.weights)
    )
    return replace(examples, inputs=inputs, lengths=lengths, targets=targets, weights=weights)
