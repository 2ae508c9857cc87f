"""Targets: what a network is trained to give, and how that becomes an answer."""

import math
from functools import cached_property
from itertools import compress
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from epochal.features.calibration import Calibration
from epochal.features.encoders import by_keys
from epochal.features.power import Power
from epochal.features.scaling import moments
from epochal.features.schema import Columns, ColumnSchema, scalars
from epochal.features.tags import Tags
from epochal.memory import reserve
from epochal.problems import Problem
from epochal.tables.columns import Array, Keyed, Scalars
from epochal.tables.levels import UNSEEN, LevelIndex, find_levels, label_at
from epochal.tables.spelling import TRUTH, label_key, quote
from epochal.tables.values import as_text
from gpu_engine import Definition
from gpu_engine.definition.base import OMIT_IF_NONE

Task = Literal["classification", "regression"]
Label = bool | int | float | str
TAG_THRESHOLD = 0.5
_NUMBERS_A_BLOCK = 2**16


class Classes(Definition):
    """One of several labels. With two classes, a single output may stand for the second."""

    type: Literal["classes"] = "classes"
    column: ColumnSchema
    classes: list[Label] = Field(min_length=2)
    outputs: PositiveInt
    match_case: bool = False
    temperature: float = Field(1, ge=0.01, le=100)
    offsets: list[Annotated[float, Field(ge=-100, le=100)]] | None = None
    floor: float = Field(0, ge=0, le=0.5)
    weights: list[NonNegativeFloat] | None = Field(
        None, description="The answer is the class with the largest probability times weight."
    )
    positive: Literal[0, 1] | None = Field(None, description="Of two classes, the one to detect.")
    threshold: Annotated[float | None, OMIT_IF_NONE] = Field(
        None, gt=0, lt=1, description="In place of `weights`: above it, the answer is `positive`."
    )

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.outputs != len(self.classes) and (self.outputs, len(self.classes)) != (1, 2):
            raise ValueError(f"{self.outputs} outputs cannot stand for {len(self.classes)} classes")
        if any(each and len(each) != len(self.classes) for each in (self.offsets, self.weights)):
            raise ValueError("`offsets` and `weights` need one number for each class")
        if self.threshold and (self.positive is None or len(self.classes) != 2):
            raise ValueError("a `threshold` needs two classes, of which one is `positive`")
        return self

    def positive_among(self, truth: Array) -> int:
        """`positive` or, if that is not settled, the rarer of two classes."""
        return int(truth.mean() <= 0.5) if self.positive is None else self.positive

    @property
    def positive_label(self) -> Label | None:
        return None if self.positive is None else self.classes[self.positive]

    @property
    def choice_weights(self) -> list[float] | None:
        """The answer is the class with the largest probability times weight."""
        if self.threshold is None:
            return self.weights
        weights = [self.threshold, 1 - self.threshold]
        return weights if self.positive else weights[::-1]

    @property
    def calibration(self) -> Calibration | None:
        calibration = Calibration(self.temperature, self.offsets, self.floor)
        return None if calibration == Calibration() else calibration

    def calibrated(
        self, calibration: Calibration | None = None, weights: Array | None = None
    ) -> Self:
        listed = None if weights is None else weights.tolist()
        return self.model_copy(
            update=(calibration or Calibration())._asdict() | {"weights": listed}
        )

    @cached_property
    def names(self) -> list[str]:
        return [as_text(label) for label in self.classes]

    @cached_property
    def index(self) -> LevelIndex:
        return LevelIndex(self.names, self.match_case)

    def truth(self, columns: Columns) -> Array:
        """Each row's class, or a negative number where it has none."""
        column = scalars(columns, self.column.name)
        indices = self.index.look_up(column)
        if len(unseen := np.flatnonzero(indices == UNSEEN)):
            row = int(unseen[0])
            raise _unknown_class(row + 1, label_at(column, row), column.name)
        return indices

    def is_known(self, truth: Array) -> Array:
        return truth >= 0

    def encode(self, truth: Array) -> Array:
        return np.equal.outer(truth, np.arange(len(self.classes))[-self.outputs :])

    def decode(self, outputs: Array) -> Array:
        """Return probabilities [rows, classes], whatever the loss made of the outputs."""
        if outputs.size <= _NUMBERS_A_BLOCK:
            return self._decode(outputs)
        # In blocks, since each step of the calibration takes as much memory again.
        shares = np.empty((len(outputs), len(self.classes)))
        size = 1 + _NUMBERS_A_BLOCK // self.outputs
        for start in range(0, len(outputs), size):
            shares[start : start + size] = self._decode(outputs[start : start + size])
        return shares

    def _decode(self, outputs: Array) -> Array:
        shares: Array = np.maximum(outputs.astype(np.float64), 1e-30)
        if self.outputs == 1:
            shares = np.minimum(shares, 1)
            shares = np.concatenate([1 - shares, shares], axis=1)
        shares /= shares.sum(axis=1, keepdims=True)
        return calibration.apply(shares) if (calibration := self.calibration) else shares

    def choose(self, decoded: Array) -> Array:
        """Each row's answer, as a place in `classes`."""
        weights = self.choice_weights
        return np.asarray((decoded * weights if weights else decoded).argmax(axis=1))

    def answers(self, decoded: Array) -> list[Any]:
        return list(map(self.classes.__getitem__, self.choose(decoded).tolist()))


def _unknown_class(row: int, label: str, column: str) -> Problem:
    detail = f"Row {row}, column {quote(column)}: {quote(label)} is not one of the model's classes."
    return Problem("unknown_class", detail, row=row, column=column)


def find_classes(column: Scalars) -> tuple[list[Label], bool]:
    """Return a column's labels in order, as the JSON type that they came in, and `match_case`."""
    levels = find_levels(column)
    labels = levels.labels
    if not column.quoted and (column.text is None or column.type == "number"):
        numbers = sorted(map(float, labels))
        return [int(n) if n.is_integer() else n for n in numbers], False
    if column.type != "boolean":
        return [*sorted(labels, key=lambda label: (label.casefold(), label))], levels.match_case
    labels = sorted(labels, key=lambda label: TRUTH[label_key(label)])
    if not column.quoted and {label_key(label) for label in labels} == {"false", "true"}:
        return [False, True], False
    return [*labels], False


class Values(Definition):
    """A number, an array, keyed numbers or each tag's probability: output * scale + center.

    That is then taken back from any `power`, and kept from `low` to `high`.
    """

    type: Literal["values"] = "values"
    column: ColumnSchema
    keys: list[str] | None = None
    center: list[float]
    scale: list[float]
    power: Power | None = None
    low: float | None = None
    high: float | None = None
    quantile: Annotated[float | None, OMIT_IF_NONE] = Field(
        None, gt=0, lt=1, description="The level, if the answers are quantiles and not means."
    )

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if None in (self.column.shape or ()) or self.column.type in ("category", "text"):
            raise ValueError("a target's values must be numbers of one shape")
        if (self.column.type in ("keyed", "tags")) != bool(self.keys):
            raise ValueError("keyed targets and tags, and only they, have keys")
        if not len(self.center) == len(self.scale) == self.outputs:
            raise ValueError("each output needs one center and one scale")
        return self

    @classmethod
    def unscaled(cls, column: ColumnSchema, keys: list[str] | None) -> Self:
        width = len(keys) if keys else math.prod(filter(None, column.shape or ()))
        return cls(column=column, keys=keys, center=[0.0] * width, scale=[1.0] * width)

    def scaled(self, truth: Array, bounded: bool, power: Power | None = None) -> Self:
        """Standardise or, for an output with an activation, bring within 0 to 1."""
        truth = power.apply(truth) if power else truth
        if bounded:
            low, high = truth.min(axis=0), truth.max(axis=0)
            if low.min() >= 0 and high.max() <= 1 and not power:
                return self
            center, scale = low.astype(np.float64), high.astype(np.float64) - low
        else:
            center, scale = moments(truth)
        scale = np.where(scale > 0, scale, 1)
        return self.model_copy(
            update={"center": center.tolist(), "scale": scale.tolist(), "power": power}
        )

    def in_units_of_mean(self, truth: Array) -> Self:
        """For rates: they stay positive, and an untrained network's exp(0) is the mean."""
        mean = truth.mean(axis=0, dtype=np.float64)
        return self.model_copy(update={"scale": np.where(mean > 0, mean, 1).tolist(), "low": 0.0})

    def keeping_sign(self, truth: Array) -> Self:
        """If all these values have one sign, so do all answers."""
        least, most = float(truth.min()), float(truth.max())
        if least < 0 < most or least == most:
            return self
        # Close to zero, so that answers may still lie below the smallest value.
        margin = min(min(abs(least), abs(most)) / 2, (most - least) / 1000)
        return self.model_copy(update={"low": margin} if most > 0 else {"high": -margin})

    def allowing(self, truth: Array) -> Self:
        """With bounds that none of these values is beyond."""
        least, most = float(truth.min()), float(truth.max())
        low = None if self.low is None or least < 0 else min(self.low, least)
        high = None if self.high is None or most > 0 else max(self.high, most)
        return self.model_copy(update={"low": low, "high": high})

    @property
    def outputs(self) -> int:
        return len(self.keys) if self.keys else math.prod(filter(None, self.column.shape or ()))

    @property
    def signed_range(self) -> tuple[float, float]:
        """Where true values can lie, going by the sign that all had in training."""
        return -math.inf if self.low is None else 0, math.inf if self.high is None else 0

    @property
    def is_unscaled(self) -> bool:
        return not any(self.center) and set(self.scale) == {1} and self.power is None

    @property
    def names(self) -> list[str]:
        return self.keys or [str(at) for at in range(self.outputs)]

    def truth(self, columns: Columns) -> Array:
        """[rows, outputs] in the target's units, with NaN for a gap."""
        column = columns[self.column.name]
        if self.are_tags:
            return self._tags_of(scalars(columns, self.column.name))
        if isinstance(column, Keyed) and self.keys:
            values, unseen = by_keys(columns, self.column.name, self.keys)
            if unseen:
                detail = f"Column {quote(column.name)}: the model has no output {quote(unseen[0])}."
                raise Problem("unknown_class", detail, column=column.name)
            return values
        assert column.values is not None
        return column.values.reshape(len(column), self.outputs)

    @property
    def are_tags(self) -> bool:
        return self.column.type == "tags"

    def _tags_of(self, column: Scalars) -> Array:
        # Tags that differ only in case are both keys only if case mattered in training.
        match_case = len(set(map(label_key, self.names))) < len(self.names)
        encoder = Tags(column=column.name, levels=self.names, match_case=match_case)
        if unseen := encoder.first_unseen(column):
            raise _unknown_class(*unseen, column.name)
        reserve(5 * len(column) * self.outputs, "The target's tags")
        return encoder.encode({column.name: column}, gap=np.nan)[0]

    def is_known(self, truth: Array) -> Array:
        return np.asarray(~np.isnan(truth).any(axis=1))

    def encode(self, truth: Array) -> Array:
        if self.is_unscaled:
            return truth
        truth = self.power.apply(truth) if self.power else truth
        encoded: Array = (truth - np.array(self.center)) / self.scale
        return encoded

    def decode(self, outputs: Array) -> Array:
        decoded: Array = outputs * np.array(self.scale) + self.center
        if self.power:
            decoded = self.power.invert(decoded)
        if self.low is not None:
            decoded = np.maximum(decoded, self.low)
        return decoded if self.high is None else np.minimum(decoded, self.high)

    def answers(self, decoded: Array) -> list[Any]:
        if self.are_tags:
            return [list(compress(self.names, row)) for row in (decoded > TAG_THRESHOLD).tolist()]
        if self.keys:
            return [dict(zip(self.keys, row, strict=True)) for row in decoded.tolist()]
        shape = filter(None, self.column.shape or ())
        answers: list[Any] = decoded.reshape(len(decoded), *shape).tolist()
        return answers


Target = Annotated[Classes | Values, Field(discriminator="type")]


def decode(targets: list[Target], outputs: Array) -> list[Array]:
    """Give each target its part of a network's outputs, decoded."""
    outputs = outputs.reshape(len(outputs), -1)
    decoded, start = [], 0
    for target in targets:
        decoded.append(target.decode(outputs[:, start : start + target.outputs]))
        start += target.outputs
    return decoded


def uncalibrated(targets: list[Target]) -> list[Target]:
    return [each.calibrated() if isinstance(each, Classes) else each for each in targets]


def is_one_hot(truth: Array) -> bool:
    return truth.shape[1] > 1 and is_binary(truth) and bool((truth.sum(axis=1) == 1).all())


def is_binary(truth: Array) -> bool:
    return bool(((truth == 0) | (truth == 1)).all())
