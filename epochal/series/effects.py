"""What known columns and the calendar do to a series: a regression, pooled over all series.

Level, trend and season are filtered out of both sides, so that they need no terms. Each series
has its own coefficients, which lie as near to the common ones as its data allows (empirical Bayes).
"""

from typing import NamedTuple, Self

import numpy as np

from epochal.series.smoothing import in_cycles, mean, moving_average, ratio
from epochal.tables.columns import Array
from gpu_engine import Definition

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
        if not (size and samples):
            return cls(multiply=False, common=[0.0] * size, by_series={})
        filtered = [
            _fast_part(np.where(np.isnan(each.values), np.nan, each.terms.T), season, width)
            for each in samples
        ]
        unit = 1.0 if multiply else float(np.median([np.nanstd(each.values) for each in samples]))
        own = np.zeros((len(samples), size))
        for _ in range(_NEWTON_STEPS if multiply else 1):
            parts = []
            for sample, terms, start in zip(samples, filtered, own, strict=True):
                if multiply:
                    adjusted = sample.values * np.exp(-sample.terms @ start)
                    rest = _relative_rest(adjusted, season, width)
                else:
                    rest = _fast_part(sample.values[None] / unit, season, width)[0]
                parts.append(_evidence(terms, rest, start))
            common, wanted = _pooled(*map(np.array, zip(*parts, strict=True)))
            own = own + (wanted - own).clip(-1, 1) if multiply else wanted
        by_series = {each.key: row.tolist() for each, row in zip(samples, own * unit, strict=True)}
        return cls(multiply=multiply, common=(common * unit).tolist(), by_series=by_series)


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
    level = values - _fast_part(values[None], 1, width)
    shares = values / np.where(level > 0, level, np.nan)
    pattern = _seasonal_means(shares, season)
    return np.ravel(shares / np.where(pattern > 0, pattern, np.nan) - 1)


def _seasonal_means(rows: Array, season: int) -> Array:
    return mean(in_cycles(rows, season), 1)[:, np.arange(-rows.shape[1], 0) % season]


def _evidence(terms: Array, rest: Array, start: Array) -> tuple[Array, Array]:
    """One series' likelihood of the coefficients: its precision, and that times its mean."""
    is_given = ~np.isnan(rest)
    terms, rest = terms[:, is_given], rest[is_given]
    gram, moments = terms @ terms.T, terms @ rest
    change = np.linalg.solve(gram + 1e-6 * np.eye(len(gram)), moments)
    spare = len(rest) - len(gram)
    if spare >= _FEWEST_VALUES:
        noise = np.square(rest - change @ terms).sum() / spare
    else:  # so few values could be fitted by chance
        noise = float(mean(rest**2))
    noise = max(noise, _LEAST_NOISE)
    return gram / noise, (gram @ start + moments) / noise


def _pooled(precisions: Array, moments: Array) -> tuple[Array, Array]:
    """The common coefficients, and each series' own."""
    identity = np.eye(moments.shape[1])

    def solve(matrices: Array, vectors: Array) -> Array:
        return np.asarray(np.linalg.solve(matrices, vectors[..., None])[..., 0])

    common = solve(precisions.sum(axis=0) + _PRIOR_PRECISION * identity, moments.sum(axis=0))
    pulls, weights = moments - precisions @ common, np.einsum("sii->si", precisions)
    # How much the series differ beyond their noise, after DerSimonian and Laird (1986).
    excess = (ratio(pulls**2, weights) - (weights > 0)).sum(axis=0)
    variation = np.maximum(ratio(excess, weights.sum(axis=0)), _LEAST_VARIATION**2)
    return common, common + solve(precisions + identity / variation, pulls)
