"""Ridge regression, whose leave-one-out errors come without fitting again."""

from typing import NamedTuple

import numpy as np

from epochal.tables.columns import Array

_PENALTIES = np.geomspace(1e-3, 1e4, 8)


class RidgeFit(NamedTuple):
    coefficients: Array
    intercept: float
    leave_one_out: Array  # [rows, 1]: each row's answer from a fit to the others


class Ridge:
    def __init__(self, x: Array) -> None:
        self._means = x.mean(axis=0, dtype=np.float64)
        x = x - self._means
        self._variances, self._directions = np.linalg.eigh(x.T @ x)
        self._components = x @ self._directions

    def fit(self, y: Array) -> RidgeFit:
        """For y of shape [rows, 1], under the penalty with the least leave-one-out error."""
        components, centred = self._components, y - y.mean()
        shrinkage = 1 / (np.maximum(self._variances, 0)[:, None] + _PENALTIES)
        slopes = shrinkage * (components.T @ centred)
        leverage = np.square(components) @ shrinkage + 1 / len(y)
        errors = (centred - components @ slopes) / np.maximum(1 - leverage, 1e-6)
        best = np.square(errors).mean(axis=0).argmin()
        coefficients = self._directions @ slopes[:, best]
        intercept = float(y.mean() - self._means @ coefficients)
        return RidgeFit(coefficients, intercept, y - errors[:, [best]])
