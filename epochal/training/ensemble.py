"""Training a job's networks one after another, as one run with one curve."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from epochal.planning.objective import CLASSIFICATION_LOSSES
from epochal.problems import Notice
from epochal.spec.job import TrainingSpec
from epochal.tables.columns import Array
from gpu_engine import Backend, CurvePoint, Examples, Model, Outcome, Progress

_SEED_STRIDE = 0x9E3779B9  # so that jobs with neighbouring seeds share no member
_EXPLODED = 10  # times the first epoch's loss


class Unseen(NamedTuple):
    """For each row that was held out, the mean outputs of the members that did not train on it."""

    chosen: Array  # which of the candidate rows these are
    examples: Examples
    outputs: Array


@dataclass(frozen=True)
class Ensemble:
    outcomes: list[Outcome]
    unseen: Unseen | None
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
    validation: Examples | list[Array] | None,
    backend: Backend | None,
    on_progress: Callable[[Progress], None],
    train: Callable[..., Outcome],
) -> Ensemble:
    """`validation` is the same rows for all, or for each member a mask of the `examples`."""
    outcomes: list[Outcome] = []
    first_losses: list[float] = []

    def report(progress: Progress) -> None:
        if not first_losses:
            first_losses.extend(point.loss for point in progress.points[:1])
        done = sum(outcome.epochs for outcome in outcomes)
        waiting = (len(starts) - len(outcomes) - 1) * training.epochs
        seconds = waiting * len(own) / progress.samples_per_s
        if timeout_s:
            seconds = min(seconds, timeout_s * waiting / training.epochs)
        member = len(outcomes) + 1 if len(starts) > 1 else None
        on_progress(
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
        if isinstance(validation, list):
            own, held_out = _part(examples, ~validation[at]), _part(examples, validation[at])
        else:
            own, held_out = examples, validation
        options = training.model_copy(
            update={"seed": seed_of(at, training), "timeout_s": timeout_s}
        )
        outcomes.append(train(start, options, own, held_out, backend=backend, on_progress=report))
        own = held_out = examples  # frees this member's rows before the next one's are copied
    members = [outcome.model for outcome in outcomes]
    if isinstance(validation, list):
        return Ensemble(outcomes, _unseen(members, examples, validation), first_losses[0])
    if validation is None:
        return Ensemble(outcomes, None, first_losses[0])
    masks = [np.ones(len(validation), bool)] * len(members)
    return Ensemble(outcomes, _unseen(members, validation, masks), first_losses[0])


def _unseen(members: list[Model], examples: Examples, masks: list[Array]) -> Unseen:
    counts = np.sum(masks, axis=0)
    chosen = counts > 0
    examples = _part(examples, chosen, trim=True)
    outputs = None
    for member, mask in zip(members, masks, strict=True):
        own = member.predict(_part(examples, mask[chosen]))
        if outputs is None:
            outputs = np.zeros((len(examples), *own.shape[1:]), own.dtype)
        outputs[mask[chosen]] += (own.T / counts[mask]).T
    assert outputs is not None
    return Unseen(chosen, examples, outputs)


def _part(examples: Examples, chosen: Array, trim: bool = False) -> Examples:
    """Sequences keep their padded length, so that all members share one compiled program."""
    if chosen.all():
        return examples
    lengths = {name: own[chosen] for name, own in examples.lengths.items()}
    inputs = {name: own[chosen] for name, own in examples.inputs.items()}
    if trim:
        inputs |= {name: inputs[name][:, : own.max()] for name, own in lengths.items()}
    targets, weights = (
        None if own is None else own[chosen] for own in (examples.targets, examples.weights)
    )
    return replace(examples, inputs=inputs, lengths=lengths, targets=targets, weights=weights)
