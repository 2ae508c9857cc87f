"""Piecewise-linear encoding (Gorishniy et al., 2022), which lets a network learn sharp steps."""

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from pydantic import model_validator

from epochal.features.scaling import CHUNK, quantiles
from epochal.tables.columns import Array
from gpu_engine import Definition


class Binning(NamedTuple):
    most: int  # bins a column
    gain: float  # twice the length of a column's vector


NO_BINS = Binning(0, 0)


class Bins(Definition):
    """For each bin of each column: the share of it below the value, less a half, times `gain`."""

    edges: list[list[float]]
    gain: list[float]

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if len(self.gain) != len(self.edges):
            raise ValueError("each column needs one gain")
        if any(low >= high for column_edges in self.edges for low, high in pairwise(column_edges)):
            raise ValueError("a column's edges must rise")
        return self

    @classmethod
    def fit(cls, columns: list[Array], binning: Binning) -> Self | None:
        """Each of a column's bins has equally many rows."""
        if not binning.most:
            return None
        edges = [_edges(column, binning.most) for column in columns]
        # So that a column weighs the same however many bins it has.
        gain = [binning.gain / max(1, len(column_edges) - 1) ** 0.5 for column_edges in edges]
        return cls(edges=edges, gain=gain) if any(edges) else None

    def check_width(self, width: int) -> None:
        if len(self.edges) != width or not self.width:
            raise ValueError(f"the bins do not fit {width} columns")

    @cached_property
    def width(self) -> int:
        return sum(len(column_edges[1:]) for column_edges in self.edges)

    @cached_property
    def _arrays(self) -> tuple[Array, Array, Array, Array]:
        bins = [
            (at, low, high - low, self.gain[at])
            for at, column_edges in enumerate(self.edges)
            for low, high in pairwise(column_edges)
        ]
        column, low, size, gain = np.array(bins).T
        return column.astype(np.intp), low, size, gain

    def apply(self, values: Array, fill: list[float]) -> Array:
        column, low, size, gain = self._arrays
        values = np.where(np.isnan(values), fill, values)
        result = np.empty((len(values), self.width), np.float32)
        step = max(1, CHUNK // self.width)
        for start in range(0, len(values), step):
            share = (values[start : start + step, column] - low) / size
            result[start : start + step] = (share.clip(0, 1) - 0.5) * gain
        return result


def _edges(column: Array, count: int) -> list[float]:
    edges = np.unique(quantiles(column, np.linspace(0, 1, count + 1)))
    return edges.tolist() if len(edges) > 2 else []  # one bin would repeat the scaled value
