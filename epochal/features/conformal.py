"""Prediction intervals: normalised conformal prediction (Papadopoulos et al., 2008).

A ridge regression learns how large the model's held-out errors are, from the answer and the encoded
row. The errors' quantiles in units of that size, which is taken leave-one-out, give the widths.
"""

import math
from itertools import chain
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator

from epochal.features.bins import Binning, Bins
from epochal.features.preprocessing import Preprocessing
from epochal.features.ridge import Ridge
from epochal.features.scaling import thin_out
from epochal.features.weighting import effective_rows
from epochal.tables.columns import Array
from gpu_engine import Definition, Examples

_LEVELS = np.arange(50, 100)  # in percent
_FEWEST_ROWS, _MOST_ROWS, _MOST_INPUTS = 5, 5_000, 400
MOST_OUTPUTS, _MOST_OUTPUTS_WITH_INPUTS = 1_000, 16
_ANSWER_BINS = Binning(8, gain=2 * 8**0.5)
_FLOOR = 0.1  # of the median error: without it, errors near 0 would dominate the logarithms


class ErrorScale(Definition):
    """For one output. The logarithm of the error's size is linear in what `_features` gives."""

    bins: Bins | None
    coefficients: list[float]
    intercept: float
    low: float = Field(description="Of the logarithm.")
    high: float
    quantiles: list[NonNegativeFloat] = Field(
        max_length=len(_LEVELS), description="Of error over size: at 50%, 51% and so on."
    )

    @classmethod
    def fit(cls, answers: Array, errors: Array, inputs: Array, weights: Array | None) -> Self:
        bins = Bins.fit([answers], _ANSWER_BINS)
        floor = _FLOOR * (np.median(errors) or errors.mean()) or 1
        fit = Ridge(_features(bins, answers, inputs)).fit(np.log(errors + floor)[:, None])
        logs = fit.leave_one_out[:, 0]
        # A new row may have the largest error of all, so n rows support levels up to n / (n + 1).
        rows = effective_rows(len(errors), weights)
        shares = _LEVELS * (rows + 1) / (100 * rows)
        quantiles = np.quantile(
            errors / np.exp(logs), shares[shares <= 1], method="inverted_cdf", weights=weights
        )
        return cls(
            bins=bins,
            coefficients=fit.coefficients.tolist(),
            intercept=fit.intercept,
            low=logs.min(),
            high=logs.max(),
            quantiles=quantiles.tolist(),
        )

    def margin(self, answers: Array, inputs: Array, level: float) -> Array:
        logs = (_features(self.bins, answers, inputs) * self.coefficients).sum(axis=1)
        size = np.exp(np.clip(logs + self.intercept, self.low, self.high))
        return np.asarray(size * self.quantiles[_place(level)])


class Conformal(Definition):
    places: dict[str, list[NonNegativeInt]] = Field(description="The numbers read of each input.")
    outputs: list[ErrorScale] = Field(min_length=1)

    @model_validator(mode="after")
    def _fits(self) -> Self:
        inputs = sum(map(len, self.places.values()))
        for scale in self.outputs:
            if scale.bins:
                scale.bins.check_width(1)
            if len(scale.coefficients) != (scale.bins.width if scale.bins else 0) + inputs:
                raise ValueError("each bin and each place needs one coefficient")
        return self

    @classmethod
    def fit(
        cls,
        examples: Examples,
        input_names: list[str],
        truths: list[Array],
        decoded: list[Array],
        weights: Array | None,
    ) -> Self | None:
        """From held-out rows and their answers. None if the rows are too few."""
        count, outputs = len(truths[0]), sum(truth.shape[1] for truth in truths)
        if count < _FEWEST_ROWS or outputs > MOST_OUTPUTS:
            return None
        rows = np.sort(np.random.default_rng(0).permutation(count)[:_MOST_ROWS])
        places = _most_varied(examples, input_names if outputs <= _MOST_OUTPUTS_WITH_INPUTS else [])
        inputs, scales = _gather(examples, places, rows), []
        weights = None if weights is None else weights[rows]
        for truth, answers in zip(_by_output(truths), _by_output(decoded), strict=True):
            errors = np.abs(truth[rows] - answers[rows])
            if not np.isfinite(errors).all():
                return None
            scales.append(ErrorScale.fit(answers[rows], errors, inputs, weights))
        return cls(places=places, outputs=scales)

    def fits(self, preprocessing: Preprocessing, outputs: int) -> bool:
        widths = {each.name: each.shape[0] or 0 for each in preprocessing.inputs if each.is_flat}
        return len(self.outputs) == outputs and all(
            max(places, default=0) < widths.get(name, 0) for name, places in self.places.items()
        )

    @property
    def highest_level(self) -> float:
        return (int(_LEVELS[0]) - 1 + min(len(scale.quantiles) for scale in self.outputs)) / 100

    def margins(self, examples: Examples, decoded: list[Array], level: float) -> Array:
        """[rows, outputs]: how far the interval reaches on either side of the answer."""
        inputs = _gather(examples, self.places, np.arange(len(decoded[0])))
        pairs = zip(self.outputs, _by_output(decoded), strict=True)
        return np.stack([scale.margin(answers, inputs, level) for scale, answers in pairs], axis=1)


def fitting_bytes(rows: int, inputs: int) -> int:
    """The memory that `Conformal.fit` takes."""
    return 32 * min(rows, _MOST_ROWS) * min(inputs, _MOST_INPUTS)


def _place(level: float) -> int:
    return math.ceil(round(100 * level, 6)) - int(_LEVELS[0])


def _by_output(by_target: list[Array]) -> list[Array]:
    return list(chain.from_iterable(values.T for values in by_target))


def _features(bins: Bins | None, answers: Array, inputs: Array) -> Array:
    return np.hstack([bins.apply(answers[:, None], [0]), inputs]) if bins else inputs


def _most_varied(examples: Examples, names: list[str]) -> dict[str, list[int]]:
    places = {}
    for name in names:
        values = examples.inputs[name]
        variances = values[thin_out(np.arange(len(values)), values.shape[1])].var(axis=0)
        largest = np.argsort(-variances, kind="stable")[: _MOST_INPUTS // len(names)]
        places[name] = np.sort(largest).tolist()
    return places


def _gather(examples: Examples, places: dict[str, list[int]], rows: Array) -> Array:
    parts = (examples.inputs[name][np.ix_(rows, at)] for name, at in places.items())
    return np.hstack([np.empty((len(rows), 0), np.float32), *parts])
