"""What a layer is given while it describes its computation."""

import itertools
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

from pydantic import AliasChoices, BaseModel, Field

from gpu_engine.definition.activations import Activation, activate
from gpu_engine.definition.base import (
    OMIT_IF_NONE,
    Definition,
    DefinitionError,
    NonNegative,
    Shape,
    describe_shape,
)
from gpu_engine.definition.initializers import Filler, Initializer
from gpu_engine.graph import functions as fn
from gpu_engine.graph.values import ROWS, TIME_AXIS, Extents, Random, State, Value, element_count

Name = Annotated[str, Field(pattern=r"^[^.\x00]+$", max_length=200)]
Role = Literal["weight", "bias", "scale", "statistic"]


class ParameterSettings(Definition):
    """Settings for one of a layer's parameters. Those with the same `name` are one tensor."""

    name: Annotated[Name | None, OMIT_IF_NONE] = None
    share_mode: Literal["strict", "permissive"] = "strict"
    lr_mult: Annotated[NonNegative | None, OMIT_IF_NONE] = None
    decay_mult: Annotated[NonNegative | None, OMIT_IF_NONE] = None
    initializer: Annotated[Initializer | None, OMIT_IF_NONE] = Field(
        None, validation_alias=AliasChoices("initializer", "filler")
    )


@dataclass
class Parameter:
    state: State
    role: Role
    initializer: Filler
    multipliers: dict[str, float] = field(default_factory=dict)

    @property
    def lr_mult(self) -> float:
        return self.multipliers.get("lr_mult", 1)

    @property
    def decay_mult(self) -> float:
        return self.multipliers.get("decay_mult", 1)

    @property
    def is_trained(self) -> bool:
        return self.role != "statistic" and self.lr_mult > 0


class LayerSummary(BaseModel):
    name: str
    type: str
    shape: Shape
    parameters: int


class Activated(NamedTuple):
    activation: Activation
    before: Value


class Recurrence(NamedTuple):
    """A whole recurrent layer, recorded for export formats that have an operator for it."""

    layer: Definition
    x: Value
    initial: Sequence[Value]
    parameters: Sequence[Mapping[str, Value]]
    """The parameters by name, for each direction."""


class Pooling(NamedTuple):
    """A whole pooling layer, recorded for export formats that have an operator for it."""

    fold: Literal["maximum", "mean"]
    x: Value
    size: tuple[int, int]
    stride: tuple[int, int]
    margins: Sequence[tuple[int, int]]


@dataclass
class LoweringContext:
    """What layers record while a network is lowered: parameters, shapes and sequence lengths."""

    training: bool
    parameters: dict[str, Parameter] = field(default_factory=dict)
    assignments: dict[State, Value] = field(default_factory=dict)
    layers: list[LayerSummary] = field(default_factory=list)
    layer_outputs: dict[str, Value] = field(default_factory=dict)
    """By each layer's path, containers included."""

    lengths: dict[Value, Value] = field(default_factory=dict)
    """For each sequence of varying length: how many steps of each row are real."""

    activated: dict[Value, Activated] = field(default_factory=dict)
    recurrences: dict[Value, Recurrence] = field(default_factory=dict)
    poolings: dict[Value, Pooling] = field(default_factory=dict)
    biased: dict[Value, tuple[Value, Value]] = field(default_factory=dict)
    """For each sum of a product and a bias: the two."""

    index_limits: dict[str, int] = field(default_factory=dict)
    """For each input that is read as indices: the first index that is too large."""

    streams: Iterator[int] = field(default_factory=itertools.count)

    def row_shape(self, x: Value) -> Shape:
        return (None, *x.shape[2:]) if x in self.lengths else x.shape[1:]

    def activate(self, activation: Activation, x: Value) -> Value:
        """Apply the activation, and remember its input for a loss that works on logits."""
        result = activate(activation, x)
        if result is not x:
            self.activated[result] = Activated(activation, x)
        return result

    def mask(self, x: Value) -> Value | None:
        """1 at the real steps of a sequence of varying length, 0 at its padding."""
        if x not in self.lengths:
            return None
        ones = (1,) * (len(x.shape) - 2)
        times = fn.positions((x.shape[TIME_AXIS], *ones))
        return times < fn.reshape(self.lengths[x], (ROWS, 1, *ones))

    def mean_to(self, x: Value, shape: Extents, like: Value) -> Value:
        """The mean of `x` down to `shape`, over the live rows and the real steps of `like`."""
        share = element_count(shape) / element_count(x.shape)
        across_rows = ROWS not in shape
        mask = self.mask(like)
        if mask is None:
            return fn.sum_to(x, shape) * (share / fn.live_rows() if across_rows else share)
        steps = fn.sum_to(mask, () if across_rows else (ROWS, *[1] * (len(shape) - 1)))
        total = fn.sum_to(fn.where(mask, x, 0), shape)
        return total * (share * x.shape[TIME_AXIS] / fn.maximum(steps, 1))


@dataclass
class Scope:
    """One layer's view of the lowering context. It names the layer's parameters and errors."""

    context: LoweringContext
    field: str
    """Where the layer stands in the definition, for errors."""

    container: str
    """The prefix of names in the enclosing container."""

    name: str
    type: str
    settings: Sequence[ParameterSettings] = ()
    force_backward: bool = False
    parameters_taken: int = 0
    size: int = 0
    """How many numbers this layer's own parameters hold."""

    @property
    def path(self) -> str:
        return self.container + self.name

    def refusal(self, reason: str) -> DefinitionError:
        return DefinitionError(self.field, f"Layer {self.path} ({self.type}) {reason}.")

    def misfit(self, x: Value, needed: str) -> DefinitionError:
        got = describe_shape(self.context.row_shape(x))
        return self.refusal(f"got rows of shape {got} but needs {needed}")

    def expect(self, x: Value, needed: str, ranks: Container[int] | None = None) -> None:
        """Refuse rows of another rank, or of varying length."""
        if x in self.context.lengths or (ranks is not None and len(x.shape) - 1 not in ranks):
            raise self.misfit(x, needed)

    def features(self, x: Value) -> int:
        """The size of the last axis, which must not be the varying one."""
        if self.context.row_shape(x)[-1] is None:
            raise self.misfit(x, "[..., features], with a fixed number of features")
        return x.shape[-1]

    def parameter(self, name: str, shape: Extents, initializer: Filler, role: Role) -> Value:
        """Declare the layer's next parameter, with the settings of the next entry in `params`."""
        settings = next(iter(self.settings[self.parameters_taken :]), ParameterSettings())
        self.parameters_taken += 1
        key = self.container + settings.name if settings.name else f"{self.path}.{name}"
        parameter = self.context.parameters.get(key) or self._create(
            key, shape, settings.initializer or initializer, role
        )
        existing = parameter.state.shape
        permitted = settings.share_mode == "permissive"
        if existing != shape and not (
            permitted and element_count(existing) == element_count(shape)
        ):
            raise self.refusal(
                f"got the shared parameter {settings.name} of shape {describe_shape(existing)} "
                f"but needs {describe_shape(shape)}"
            )
        for setting, value in settings.model_dump(include={"lr_mult", "decay_mult"}).items():
            if parameter.multipliers.setdefault(setting, value) != value:
                raise self.refusal(f"sets another {setting} for the shared {settings.name}")
        return fn.reshape(parameter.state, shape)

    def statistic(self, name: str, shape: Extents, initializer: Filler) -> State:
        """A saved tensor that the layer updates through `context.assignments`, not by gradients."""
        return self._create(f"{self.path}.{name}", shape, initializer, "statistic").state

    def random(self, shape: Extents) -> Value:
        return Random(shape, (), next(self.context.streams))

    def activate(self, activation: Activation, x: Value) -> Value:
        return self.context.activate(activation, x)

    def _create(self, key: str, shape: Extents, initializer: Filler, role: Role) -> Parameter:
        self.size += element_count(shape)
        self.context.parameters[key] = Parameter(State(shape, (), key), role, initializer)
        return self.context.parameters[key]
