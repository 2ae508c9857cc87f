"""What known columns and the calendar do to a series: a regression, pooled over all series.

Level, trend and season are filtered out of both sides, so that they need no terms. Each series
has its own coefficients, which lie as near to the common ones as its data allows (empirical Bayes).
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from epochal.memory import stop_if_abandoned
from epochal.series.smoothing import in_cycles, mean, moving_average, ratio
from epochal.tables.columns import Array
from gpu_engine import Definition

_CELLS_AT_ONCE = 2**16
_NEWTON_STEPS = 6
_FEWEST_VALUES = 8
_LARGEST_LOG_FACTOR = 5
_SMALLEST_FACTOR = 0.1  # below it, a value says too little about the level
_LEAST_NOISE = 1e-8
_PRIOR_PRECISION = 4  # of a common coefficient: as a logarithm, or in the series' deviations
_LEAST_VARIATION = 1e-3


class Sample(NamedTuple):
    key: str
    values: Array
    terms: Array  # [step, term]


class Effects(Definition):
    multiply: bool
    common: list[float]
    by_series: dict[str, list[float]]

    def of(self, key: str, terms: Array) -> Array:
        """Each step's effect: a summand, or the logarithm of a factor."""
        effects: Array = terms @ np.array(self.by_series.get(key, self.common))
        return effects.clip(-_LARGEST_LOG_FACTOR, _LARGEST_LOG_FACTOR) if self.multiply else effects

    def removed(self, values: Array, effects: Array) -> Array:
        if not self.multiply:
            return np.asarray(values - effects)
        is_muted = effects < np.median(effects) + np.log(_SMALLEST_FACTOR)
        return np.where(is_muted, np.nan, values * np.exp(-effects))

    def as_line(self, effects: Array) -> tuple[Array, Array]:
        """The factor and the summand that put these effects back."""
        if self.multiply:
            return np.exp(effects), np.zeros(effects.shape)
        return np.ones(effects.shape), effects

    @classmethod
    def fit(cls, samples: list[Sample], season: int, width: int, multiply: bool) -> Self:
        """What changes more slowly than over `width` steps counts as the level."""
        size = samples[0].terms.shape[1]
        samples = [each for each in samples if _is_informative(each.values)]
        if not samples:
            return cls(multiply=False, common=[0.0] * size, by_series={})
        samples.sort(key=lambda each: -len(each.values))
        blocks = [_Block.of(each, season, width) for each in _in_blocks(samples)]
        bounds = np.cumsum([len(block.values) for block in blocks])[:-1]
        unit = 1.0 if multiply else float(np.median([np.nanstd(each.values) for each in samples]))
        own = np.zeros((len(samples), size))
        for _ in range(_NEWTON_STEPS if multiply else 1):
            parts = []
            for block, start in zip(blocks, np.split(own, bounds), strict=True):
                stop_if_abandoned()
                if multiply:
                    rest = _relative_rest(block.without_factors(start), season, width)
                else:
                    rest = _fast_part(block.values / unit, season, width)
                parts.append(_evidence(block.filtered, rest, start))
            common, wanted = _pooled(*map(np.concatenate, zip(*parts, strict=True)))
            own = own + (wanted - own).clip(-1, 1) if multiply else wanted
        by_series = {each.key: row.tolist() for each, row in zip(samples, own * unit, strict=True)}
        return cls(multiply=multiply, common=(common * unit).tolist(), by_series=by_series)


class _Block(NamedTuple):
    """Series that are worked on at once. The shorter ones begin with gaps."""

    samples: list[Sample]
    values: Array  # [series, step]
    filtered: Array  # [series, term, step]

    @classmethod
    def of(cls, samples: list[Sample], season: int, width: int) -> Self:
        stop_if_abandoned()
        steps, size = samples[0].terms.shape
        values = np.full((len(samples), steps), np.nan)
        terms = np.zeros((len(samples), size, steps))
        for at, each in enumerate(samples):
            values[at, -len(each.values) :] = each.values
            terms[at, :, -len(each.values) :] = each.terms.T
        rows = np.where(np.isnan(values)[:, None], np.nan, terms).reshape(-1, steps)
        return cls(samples, values, _fast_part(rows, season, width).reshape(terms.shape))

    def without_factors(self, coefficients: Array) -> Array:
        values = self.values.copy()
        for row, sample, own in zip(values, self.samples, coefficients, strict=True):
            row[-len(sample.values) :] *= np.exp(-(sample.terms @ own))
        return values


def _in_blocks(longest_first: list[Sample]) -> Iterator[list[Sample]]:
    start = 0
    while start < len(longest_first):
        count = max(1, _CELLS_AT_ONCE // longest_first[start].terms.size)
        yield longest_first[start : (start := start + count)]


def _is_informative(values: Array) -> bool:
    given = values[~np.isnan(values)]
    return len(given) >= _FEWEST_VALUES and bool(np.ptp(given) > 0)


def _fast_part(rows: Array, season: int, width: int) -> Array:
    """Each row less its line, its moving average and its seasonal means."""
    times = np.where(np.isnan(rows), np.nan, np.arange(rows.shape[1]))
    times -= mean(times)[:, None]
    rest = rows - times * ratio(mean(times * rows), mean(times**2))[:, None]
    rest -= moving_average(rest, width)
    return np.asarray(rest - _seasonal_means(rest, season))


def _relative_rest(values: Array, season: int, width: int) -> Array:
    """Each value over its level and season, less 1. Unlike a logarithm, this takes zeros."""
    level = values - _fast_part(values, 1, width)
    shares = values / np.where(level > 0, level, np.nan)
    pattern = _seasonal_means(shares, season)
    return np.asarray(shares / np.where(pattern > 0, pattern, np.nan) - 1)


def _seasonal_means(rows: Array, season: int) -> Array:
    return mean(in_cycles(rows, season), 1)[:, np.arange(-rows.shape[1], 0) % season]


def _evidence(terms: Array, rest: Array, start: Array) -> tuple[Array, Array]:
    """Each series' likelihood of the coefficients: its precision, and that times its mean."""
    is_given = ~np.isnan(rest)
    terms, rest = np.where(is_given[:, None], terms, 0), np.where(is_given, rest, 0)
    grams, moments, size = terms @ terms.mT, np.matvec(terms, rest), terms.shape[1]
    change = _solve(grams + 1e-6 * np.eye(size), moments)
    counts = is_given.sum(axis=1)
    noise = np.where(
        counts - size >= _FEWEST_VALUES,  # fewer values could be fitted by chance
        ratio(np.square(rest - np.vecmat(change, terms)).sum(axis=1), counts - size),
        ratio(np.square(rest).sum(axis=1), counts),
    )
    noise = np.maximum(noise, _LEAST_NOISE)[:, None]
    return grams / noise[..., None], (np.matvec(grams, start) + moments) / noise


def _solve(matrices: Array, vectors: Array) -> Array:
    return np.asarray(np.linalg.solve(matrices, vectors[..., None])[..., 0])


def _pooled(precisions: Array, moments: Array) -> tuple[Array, Array]:
    """The common coefficients, and each series' own."""
    identity = np.eye(moments.shape[1])
    common = _solve(precisions.sum(axis=0) + _PRIOR_PRECISION * identity, moments.sum(axis=0))
    pulls, weights = moments - precisions @ common, np.einsum("sii->si", precisions)
    # How much the series differ beyond their noise, after DerSimonian and Laird (1986).
    excess = (ratio(pulls**2, weights) - (weights > 0)).sum(axis=0)
    variation = np.maximum(ratio(excess, weights.sum(axis=0)), _LEAST_VARIATION**2)
    return common, common + _solve(precisions + identity / variation, pulls)
