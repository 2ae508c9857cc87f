"""Calibration: probabilities that are right as often as they say, at both ends of the scale.

It is temperature scaling (Guo et al., 2017) with an offset for each class, which for two classes
is Platt scaling (Platt, 1999). Label smoothing's floor is taken away first.
"""

from typing import NamedTuple

import numpy as np

from epochal.tables.columns import Array

FLOOR_SOFTNESS = 1 / 6  # of the floor: the width of the bend that keeps shares below it in order
_FLOORS = (0, 0.5, 0.75, 1)  # of the floor that smoothed labels have
_LEAST_SHARE = 1e-30
_MOST_NUMBERS = 1_000_000
_MOST_CLASSES_WITH_OFFSETS = 100
_STEEPEST = 8  # temperatures lie within this factor of 1
_NEWTON_STEPS, _CONVERGED = 50, 1e-3


class Calibration(NamedTuple):
    temperature: float = 1
    offsets: list[float] | None = None
    floor: float = 0

    def apply(self, probabilities: Array) -> Array:
        shares = _above(probabilities, self.floor)
        powers = (shares / shares.max(axis=1, keepdims=True)) ** (1 / self.temperature)
        if self.offsets:
            powers *= np.exp(self.offsets)
        return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def fit_calibration(
    truth: Array, probabilities: Array, smoothing: float, weights: Array | None = None
) -> Calibration:
    """The one with the least log loss on rows that were held out."""
    every = slice(None, None, 1 + probabilities.size // _MOST_NUMBERS)
    truth, probabilities = truth[every], probabilities[every]
    weights = np.ones(len(truth)) if weights is None else weights[every]
    classes = probabilities.shape[1]
    fits = {
        floor: _fit(truth, np.log(np.maximum(_above(probabilities, floor), _LEAST_SHARE)), weights)
        for floor in {round(share * smoothing / classes, 6) for share in _FLOORS}
    }
    floor = min(fits, key=lambda floor: fits[floor][0])
    slope, *offsets = fits[floor][1].tolist()
    offsets = [round(offset, 3) for offset in offsets]
    return Calibration(round(1 / slope, 3), offsets if any(offsets) else None, floor)


def _above(probabilities: Array, floor: float) -> Array:
    if not floor:
        return probabilities
    excess = probabilities - floor
    return np.asarray(excess + np.hypot(excess, FLOOR_SOFTNESS * floor))


def _fit(truth: Array, logs: Array, weights: Array) -> tuple[float, Array]:
    """The loss and [slope, *offsets] of softmax(slope * logs + offsets), by damped Newton steps."""
    (rows, classes), weights = logs.shape, weights[:, None]
    # As Platt has it, n rows that are all right show a chance of (n + 1) / (n + 2), not 1.
    wanted = (np.equal.outer(truth, np.arange(classes)) * (rows + 1) + 1 / classes) / (rows + 2)
    # A Gaussian prior, tighter with more classes, so that offsets do not learn these rows.
    start, precision = (
        np.append(1, np.zeros(classes)),
        np.append(1e-3, np.full(classes, classes**2 / 40)),
    )
    free = 1 + classes if classes <= _MOST_CLASSES_WITH_OFFSETS else 1

    def evaluate(point: Array) -> tuple[float, Array]:
        logits = point[0] * logs + point[1:]
        logits -= logits.max(axis=1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
        return precision @ (point - start) ** 2 / 2 - (weights * wanted * logits).sum(), np.exp(
            logits
        )

    point, (loss, shares) = start, evaluate(start)
    for _ in range(_NEWTON_STEPS):
        errors, weighted = weights * (shares - wanted), weights * shares
        centred = logs - (shares * logs).sum(axis=1, keepdims=True)
        gradient = np.append((errors * logs).sum(), errors.sum(axis=0))
        gradient += precision * (point - start)
        hessian = np.diag(precision[:free])
        hessian[0, 0] += (weighted * centred**2).sum()
        if free > 1:
            hessian[0, 1:] = hessian[1:, 0] = (weighted * centred).sum(axis=0)
            hessian[1:, 1:] += np.diag(weighted.sum(axis=0)) - weighted.T @ shares
        step = np.zeros(len(point))
        step[:free] = np.linalg.solve(hessian, gradient[:free])
        # At a bound of the slope, only the offsets go on.
        if (slope := np.clip(point[0] - step[0], 1 / _STEEPEST, _STEEPEST)) != point[0] - step[0]:
            step[0] = point[0] - slope
            step[1:free] = np.linalg.solve(
                hessian[1:, 1:], gradient[1:free] - hessian[1:, 0] * step[0]
            )
        while np.abs(step).max() > _CONVERGED and (trial := evaluate(point - step))[0] >= loss:
            step /= 2
        if not np.abs(step).max() > _CONVERGED:  # true of NaN too
            break
        point, (loss, shares) = point - step, trial
    return float(loss), point
