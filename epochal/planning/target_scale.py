"""A regression target's wild values, and the scale on which the others are learnt."""

from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

import numpy as np

from epochal.features.power import Power, PowerFunction
from epochal.features.preprocessing import Preprocessing
from epochal.features.ridge import Ridge
from epochal.features.targets import Target, Values
from epochal.planning.objective import Objective
from epochal.planning.rows import Rows
from epochal.problems import Notice, Problem
from epochal.tables.columns import Array, Scalars
from epochal.tables.spelling import quote

_FEWEST_ROWS, _MOST_NAMED = 30, 5
_MOST_WILD, _LEAST_JUMP, _TAIL_LENGTHS = 0.01, 5, 7
_FEWEST_ALIKE = 3
_WIDE, _MOST_ZEROS = 2, 0.05
_PILOT_ROWS, _PILOT_INPUTS = 1_500, 400


def find_wild_rows(
    objective: Objective, features: list[str], rows: Rows, warnings: list[Notice]
) -> Array:
    """Which of the rows have a target so far from all others that it would decide the loss.

    Rows that a feature sets apart, such as a few wholesale orders, are a kind to be learnt.
    """
    is_wild = np.zeros(len(rows), bool)
    if objective.per_step or len(rows) < _FEWEST_ROWS:
        return is_wild
    for target, truth in zip(objective.targets, rows.truths, strict=True):
        if not _is_number(target):
            continue
        found = np.empty(0, np.intp)
        for far in _beyond_jumps(truth[:, 0]):
            found = np.union1d(found, far[~_is_set_apart(far, features, rows)])
        if not len(found):
            continue
        is_wild[found], others = True, np.delete(truth, found)
        named = ", ".join(
            f"row {rows.indices[at] + 1} ({truth[at, 0]:g})" for at in found[:_MOST_NAMED]
        )
        detail = (
            f"{quote(target.column.name)} runs from {others.min():g} to {others.max():g}, but for "
            f"{named}. Such rows ({len(found)}) are left out of training and of the metrics. If "
            "they are right, set `training.drop_outliers` to false."
        )
        warnings.append(Notice(code="target_outlier", detail=detail, column=target.column.name))
    return is_wild


def _is_set_apart(far: Array, features: list[str], rows: Rows) -> Array:
    """Which `far` rows make up half of those with some label, or at one end of a number column."""
    is_apart = np.zeros(len(far), bool)
    if len(far) < _FEWEST_ALIKE:
        return is_apart
    for name in features:
        if not isinstance(column := rows.columns[name], Scalars) or column.type in ("text", "tags"):
            continue
        column = column.take(rows.indices)
        if column.type == "category":
            codes = column.labels()[0]
            alike = np.bincount(codes[far])[codes[far]]
            is_apart |= (alike >= _FEWEST_ALIKE) & (2 * alike >= np.bincount(codes)[codes[far]])
            continue
        for values in (column.numbers(), -column.numbers()):
            ours = values[far]  # a gap sorts last, so it is at neither end
            alike, everyone = (np.searchsorted(np.sort(v), ours, "right") for v in (ours, values))
            ends = ours[(alike >= _FEWEST_ALIKE) & (2 * alike >= everyone)]
            is_apart |= ours <= ends.max(initial=-np.inf)
    return is_apart


def _beyond_jumps(values: Array) -> Iterator[Array]:
    """The few values past each jump in distance from the median that a heavy tail cannot explain.

    Under a Pareto tail, the jump in log distance after the kth farthest value is exponential, with
    1 / k of the mean that Hill's (1975) estimator finds in the tail below it.
    """
    distances = np.abs(values.astype(np.float64) - np.median(values))
    order = np.argsort(-distances, kind="stable")[: np.count_nonzero(distances)]
    if len(order) < _FEWEST_ROWS // 2:
        return
    logs = np.log(distances[order])
    most, tail = max(2, int(_MOST_WILD * len(order))), max(10, len(order) // 10)
    for count in np.flatnonzero(-np.diff(logs[: most + 1]) > np.log(_LEAST_JUMP)) + 1:
        length = np.mean(logs[count : count + tail] - logs[count + tail])
        if logs[count - 1] - logs[count] > _TAIL_LENGTHS * length:
            yield order[:count]


def scale_targets(
    objective: Objective, rows: Rows, preprocessing: Preprocessing, bounded: bool, transform: bool
) -> Objective:
    """`bounded` says that the network ends with an activation."""
    targets = []
    for at, (target, truth) in enumerate(zip(objective.targets, rows.truths, strict=True)):
        assert isinstance(target, Values)
        if objective.loss == "poisson":
            targets.append(target.in_units_of_mean(truth))
            continue
        may_transform = transform and _is_number(target) and not objective.per_step
        power = _best_power(rows, at, preprocessing) if may_transform and _is_wide(truth) else None
        targets.append(target.scaled(truth, bounded, power).keeping_sign(truth))
    return replace(objective, targets=[*targets])


def widen_targets(objective: Objective, rows: Rows) -> Objective:
    """For `from_model`: its answers keep their sign only if these rows have it too."""
    targets: list[Target] = []
    for target, truth in zip(objective.targets, rows.truths, strict=True):
        if isinstance(target, Values) and target.power and (target.power.sign * truth < 0).any():
            name = target.column.name
            detail = (
                f"The model in `from_model` learnt {quote(name)} on a scale for values of one "
                "sign, and this data has the other. Train a new model."
            )
            raise Problem("unfit_target", detail, field="from_model", column=name)
        targets.append(target.allowing(truth) if isinstance(target, Values) else target)
    return replace(objective, targets=targets)


def _is_number(target: Target) -> bool:
    return isinstance(target, Values) and target.column.type == "number"


def _is_wide(truth: Array) -> bool:
    """Whether errors of the usual size would swamp the small values."""
    if (
        len(truth) < _FEWEST_ROWS
        or truth.min() < 0 < truth.max()
        or np.mean(truth == 0) > _MOST_ZEROS
    ):
        return False
    sizes = np.abs(truth, dtype=np.float64)
    small, median = np.quantile(sizes, [0.1, 0.5])
    return bool(sizes.std() > _WIDE * small and sizes.mean() > 1.1 * median)


def _best_power(rows: Rows, target: int, preprocessing: Preprocessing) -> Power | None:
    """By the likelihood of a ridge regression's leave-one-out errors (Box and Cox, 1964).

    A power is passed over if its squared errors in the target's own units are clearly larger.
    """
    sample = rows.where(np.unique(np.linspace(0, len(rows) - 1, _PILOT_ROWS).astype(np.intp)))
    truth, pilot = sample.truths[target].astype(np.float64), _pilot(sample, preprocessing)
    linear_errors = np.square(pilot.fit(truth).leave_one_out - truth)
    best, least = None, linear_errors.mean()
    for function in get_args(PowerFunction):
        power = Power.fit(rows.truths[target], function)
        z = power.apply(truth)
        guesses = pilot.fit(z).leave_one_out
        # Dividing by the mean slope of the power puts all errors in the same units.
        slope = np.exp(-z.mean()) if function == "log" else 0.5 / np.exp(np.log(z).mean())
        error = np.square(guesses - z).mean() / slope**2
        answers = power.unbiased(truth, power.invert(guesses)).invert(guesses)
        excess = np.square(answers - truth) - linear_errors
        if error < least and excess.mean() <= 3 * excess.std() / np.sqrt(len(excess)):
            best, least = power, error
    return best


def _pilot(rows: Rows, preprocessing: Preprocessing) -> Ridge:
    """On the network's flat inputs, which with bins is an additive model."""
    columns = {c.name: rows.columns[c.name].take(rows.indices) for c in preprocessing.columns}
    flat = [each.encode(columns)[0] for each in preprocessing.inputs if each.is_flat]
    x = np.hstack([np.zeros((len(rows), 1)), *flat])
    return Ridge(x[:, np.argsort(-x.var(axis=0), kind="stable")[:_PILOT_INPUTS]])
