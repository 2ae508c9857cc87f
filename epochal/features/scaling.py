"""Imputing, centring and scaling numbers along their last axis."""

from functools import cached_property
from typing import Self

import numpy as np
from pydantic import PositiveFloat, model_validator

from epochal.features.splitting import GOLDEN
from epochal.tables.columns import Array
from gpu_engine import Definition

KNEE = 3.0
CHUNK = 2**17  # numbers at a time: temporaries stay in the cache, whatever the table's size
_FIT_NUMBERS = 2**22
_QUANTILE_VALUES = 100_000


class Scaling(Definition):
    """z = (x - center) * factor, with `fill` for a missing x; beyond ±knee, z grows as a log.

    Each list has one entry for each place on the last axis, or one for all.
    """

    fill: list[float]
    center: list[float]
    factor: list[float]
    knee: PositiveFloat | None = None

    @model_validator(mode="after")
    def _lists_agree(self) -> Self:
        if not 0 < len(self.fill) == len(self.center) == len(self.factor):
            raise ValueError("fill, center and factor must be of one length")
        return self

    def check_width(self, width: int) -> None:
        if len(self.center) not in (1, width):
            raise ValueError(f"a scaling of {len(self.center)} numbers is applied to {width}")

    @cached_property
    def _arrays(self) -> tuple[Array, Array, Array]:
        return np.array(self.fill), np.array(self.center), np.array(self.factor)

    @cached_property
    def is_identity(self) -> bool:
        return self.knee is None and not any(self.center) and set(self.factor) == {1}

    def apply(self, values: Array) -> Array:
        """Return float32. Values that need no change are not copied."""
        if values.size <= CHUNK:
            return np.ascontiguousarray(self._scaled(values), np.float32)
        if self.is_identity and not (values.dtype.kind == "f" and np.isnan(values.min())):
            return np.ascontiguousarray(values, np.float32)
        result = np.empty(values.shape, np.float32)
        step = max(1, CHUNK // values[0].size)
        for start in range(0, len(values), step):
            result[start : start + step] = self._scaled(values[start : start + step])
        return result

    def _scaled(self, values: Array) -> Array:
        # Each step that changes nothing is left out: for one row, the calls are the whole cost.
        fill, center, factor = self._arrays
        if np.count_nonzero(gaps := np.isnan(values)):
            values = np.where(gaps, fill, values)
        if self.is_identity:
            return values
        z: Array = values - center
        z *= factor
        if self.knee is not None and np.count_nonzero(is_far := np.abs(z) > self.knee):
            far = z[is_far]
            z[is_far] = np.copysign(self.knee + np.log1p(np.abs(far) - self.knee), far)
        return z


def robust(columns: list[Array]) -> Scaling:
    """Scale by median and interquartile range. Outliers are damped, but keep their order."""
    centers, spreads = [], []
    for column in columns:
        q1, median, q3 = quantiles(column, [0.25, 0.5, 0.75])
        centers.append(float(median))
        spreads.append(q3 - q1 or np.ptp(_present(column).astype(np.float64)) / 2)
    return Scaling(fill=centers, center=centers, factor=_reciprocal(np.array(spreads)), knee=KNEE)


def quantiles(column: Array, shares: list[float] | Array) -> Array:
    """Without its gaps, and of a long column from evenly spread values."""
    present = _present(column)
    if len(present) > _QUANTILE_VALUES:  # not every nth, which may fall in step with a cycle
        places = np.arange(_QUANTILE_VALUES) * GOLDEN % 1 * len(present)
        present = np.append(present[places.astype(np.intp)], [present.min(), present.max()])
    ranks = np.arange(len(present))  # np.quantile takes ten times as long over a short column
    return np.asarray(np.interp(np.multiply(shares, ranks[-1]), ranks, np.sort(present)))


def _present(column: Array) -> Array:
    gaps = np.isnan(column)
    return np.zeros(1) if gaps.all() else column[~gaps] if gaps.any() else column


def standard(values: Array, knee: float | None) -> Scaling:
    """Scale [n, width] by the mean and deviation of each of its columns."""
    mean, deviation = moments(values)
    center = mean.tolist()
    return Scaling(fill=center, center=center, factor=_reciprocal(deviation), knee=knee)


def unchanged(fill: list[float]) -> Scaling:
    return Scaling(fill=fill, center=[0.0] * len(fill), factor=[1.0] * len(fill))


def moments(values: Array) -> tuple[Array, Array]:
    """Each column's mean and deviation, without its gaps. Both are 0 where all is missing."""
    present = ~np.isnan(values)
    counts = np.maximum(present.sum(axis=0), 1)
    mean = values.sum(axis=0, dtype=np.float64, where=present) / counts
    return mean, np.sqrt(np.square(values - mean).sum(axis=0, where=present) / counts)


def thin_out(rows: Array, numbers_a_row: float) -> Array:
    """Evenly spread rows, enough to fit a scaling on: planning must be quick on any table."""
    wanted = max(200, int(_FIT_NUMBERS / max(1, numbers_a_row)))
    return rows if len(rows) <= wanted else rows[np.arange(wanted) * len(rows) // wanted]


def _reciprocal(spread: Array) -> list[float]:
    # What never varied in training has untrained weights, so it must not reach them later.
    factors: list[float] = np.divide(
        1, spread, out=np.zeros(len(spread)), where=spread > 1e-12
    ).tolist()
    return factors
