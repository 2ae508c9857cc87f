"""The sequential container: layers in order, wired by position or by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from gpu_engine.definition.base import OMIT_IF_NONE, Count, Definition, DefinitionError, any_of
from gpu_engine.definition.layers.base import MAX_INPUTS, Layer
from gpu_engine.definition.layers.dense import Dense
from gpu_engine.definition.scope import LayerSummary, LoweringContext, Scope
from gpu_engine.graph import functions as fn
from gpu_engine.graph.values import Value

DEFAULT_INPUT = "input"
MAX_LAYERS = 500


class Sequential(Layer):
    """A container as a layer. Its tensor names and shared parameters are its own."""

    type: Literal["sequential"] = "sequential"
    layers: list["AnyLayer"] = Field(min_length=1, max_length=MAX_LAYERS)
    input_names: Annotated[list[str] | None, OMIT_IF_NONE] = Field(
        None, description="What the inputs are called inside. Default: as outside, or `input`"
    )
    force_backward: bool = False

    input_counts: ClassVar[range] = range(1, MAX_INPUTS + 1)

    def lower(self, scope: Scope, x: Value, others: Sequence[Value]) -> Value:
        values = [x, *others]
        names = self.input_names or self.inputs or [DEFAULT_INPUT]
        if len(names) != len(values) or len(set(names)) != len(names):
            raise scope.refusal(f"got {len(values)} inputs and needs as many distinct input_names")
        forced = scope.force_backward or self.force_backward
        wiring = _Wiring(scope.context, scope.field, scope.path + ".", forced)
        return wiring.lower(self.layers, dict(zip(names, values, strict=True)))


if TYPE_CHECKING:
    AnyLayer = Layer
else:
    AnyLayer = any_of(Layer)
Sequential.model_rebuild()


class NetworkInput(Definition):
    name: str = Field(min_length=1)
    shape: Annotated[list[Count | None] | None, OMIT_IF_NONE] = Field(
        None, min_length=1, description="Of one row. Default: as in the data"
    )


def _expand_name(given: Any) -> Any:
    return {"name": given} if isinstance(given, str) else given


_NamedInput = Annotated[
    NetworkInput, BeforeValidator(_expand_name, json_schema_input_type=str | NetworkInput)
]


class Network(Definition):
    layers: list[AnyLayer] = Field(min_length=1, max_length=MAX_LAYERS)
    inputs: Annotated[list[_NamedInput] | None, OMIT_IF_NONE] = Field(
        None, max_length=MAX_INPUTS, description="Named inputs. Default: one, called `input`"
    )
    force_backward: bool = Field(False, description="Ignore every `propagate_down`")

    @property
    def input_names(self) -> list[str]:
        return [declared.name for declared in self.inputs or []] or [DEFAULT_INPUT]

    def with_outputs(self, units: int) -> "Network":
        """This network, with `units` for its last dense layer if that leaves them out."""
        return self.model_copy(update={"layers": _with_units(self.layers, units) or self.layers})

    def lower(self, context: LoweringContext, inputs: Mapping[str, Value]) -> Value:
        return _Wiring(context, "network", "", self.force_backward).lower(self.layers, inputs)


def _with_units(layers: Sequence[Layer], units: int) -> list[Layer] | None:
    """The layers with the last dense one sized, or None if none of them is dense."""
    for index, layer in reversed(list(enumerate(layers))):
        if isinstance(layer, Dense):
            change: dict[str, Any] = {"units": layer.units or units}
        elif isinstance(layer, Sequential) and (inner := _with_units(layer.layers, units)):
            change = {"layers": inner}
        else:
            continue
        return [*layers[:index], layer.model_copy(update=change), *layers[index + 1 :]]
    return None


@dataclass
class _Wiring:
    """Lowers one container's layers, giving each the tensors that it names."""

    context: LoweringContext
    field: str
    prefix: str
    force_backward: bool

    def lower(self, layers: Sequence[Layer], inputs: Mapping[str, Value]) -> Value:
        tensors = dict(inputs)
        by_layer: dict[str, Value] = {}
        latest = list(inputs.values())
        for index, layer in enumerate(layers):
            scope = Scope(
                self.context,
                field=f"{self.field}.layers.{index}",
                container=self.prefix,
                name=layer.name or str(index),
                type=layer.type,
                settings=layer.params or (),
                force_backward=self.force_backward,
            )
            if scope.name in by_layer:
                raise scope.refusal("has the same name as an earlier layer")
            known = by_layer | tensors
            for name in layer.inputs or ():
                if name not in known:
                    raise scope.refusal(f"reads {name!r}, which is not one of {sorted(known)}")
            values = [known[name] for name in layer.inputs or ()] or latest
            result = by_layer[scope.name] = self._lower_layer(layer, scope, values)
            for name in layer.outputs or ():
                if name in tensors and tensors[name] is not values[0]:
                    raise scope.refusal(f"writes {name!r}, which is taken and not its own input")
                tensors[name] = result
            latest = [result]
        return latest[0]

    def _lower_layer(self, layer: Layer, scope: Scope, values: list[Value]) -> Value:
        context, counts = self.context, layer.input_counts
        if len(context.layers) >= MAX_LAYERS:
            raise DefinitionError("network.layers", f"A network has at most {MAX_LAYERS} layers.")
        if len(values) not in counts:
            needed = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
            raise scope.refusal(
                f"got {len(values)} inputs but needs {needed}; "
                "name them in `inputs`, or join them with concat or add"
            )
        flags = layer.propagate_down or [True] * len(values)
        if len(flags) != len(values):
            raise scope.refusal(f"needs a propagate_down flag for each of {len(values)} inputs")
        x, *others = (
            value if flag or self.force_backward else self._blocked(value)
            for value, flag in zip(values, flags, strict=True)
        )
        result = layer.lower(scope, x, others)
        if len(scope.settings) > scope.parameters_taken:
            raise scope.refusal(f"has more `params` than its {scope.parameters_taken} parameters")
        # A layer keeps the time axis unless it folds the sequence into one vector.
        folded = len(result.shape) == 2 and len(x.shape) > 2
        if x in context.lengths and not folded and not isinstance(layer, Sequential):
            context.lengths[result] = context.lengths[x]
        context.layer_outputs[scope.path] = result
        if not isinstance(layer, Sequential):
            shape = context.row_shape(result)
            context.layers.append(
                LayerSummary(name=scope.path, type=layer.type, shape=shape, parameters=scope.size)
            )
        return result

    def _blocked(self, value: Value) -> Value:
        blocked = fn.stop_gradient(value)
        if value in self.context.lengths:
            self.context.lengths[blocked] = self.context.lengths[value]
        return blocked
