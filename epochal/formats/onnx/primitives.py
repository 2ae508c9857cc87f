"""Each value of a graph as ONNX nodes."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import helper

from epochal.formats.graphs import Loop, in_order, one_step
from epochal.formats.onnx.columns import joined_columns, level_numbers, real_steps, times
from epochal.formats.onnx.nodes import BOOL, DOUBLE, FLOAT, INT64, ONNX, Nodes, OnnxValue
from epochal.formats.values import (
    STEPS,
    CannotExport,
    Cells,
    Function,
    Length,
    Level,
    StepsAt,
    Take,
    Times,
)
from gpu_engine.graph.values import (
    ROWS,
    TIME_AXIS,
    Array,
    Assemble,
    Broadcast,
    Constant,
    Extents,
    Gather,
    Map,
    MatMul,
    Reduce,
    Reshape,
    Slice,
    State,
    Table,
    Transpose,
    Value,
    Window,
    as_value,
    element_count,
)

_RENAMED = {"subtract": "Sub", "multiply": "Mul", "divide": "Div", "maximum": "Max"}
_END = 2**63 - 1


@dataclass
class Translation:
    """One graph on its way to ONNX. Numbers have the type `precision` until they are rounded."""

    nodes: Nodes
    precision: int
    columns: Mapping[str, OnnxValue]
    tensors: dict[Value, OnnxValue] = field(default_factory=dict)
    parameters: Mapping[str, Array] = field(default_factory=dict)
    native_operator: Callable[[Translation, Value], OnnxValue | None] = lambda *_: None
    """ONNX's own operator for a value. The nodes of its primitives are then left unread."""

    def translate(self, results: list[Value]) -> list[OnnxValue]:
        for item in in_order(results):
            if isinstance(item, Loop):
                self._scan(item)
            for value in item.results if isinstance(item, Loop) else [item]:
                if self.known(value) is not None:
                    continue
                translated = self.native_operator(self, value) or self.tensors.get(value)
                self.tensors[value] = translated or self._primitive(value)
        return [self.tensor(value) for value in results]

    def known(self, value: Value) -> Array | None:
        """The numbers of a value that is the same for all rows."""
        match value:
            case Constant():
                return np.array(value.number)
            case Table():
                return value.numbers
            case State():
                return self.parameters[value.name]
            case Reshape() if (numbers := self.known(value.operands[0])) is not None:
                return numbers.reshape(value.shape)
        return None

    def tensor(self, value: Value, type: int | None = None) -> OnnxValue:
        """The value in this type, or by default as numbers."""
        type = type or self._number_type(value)
        if (numbers := self.known(value)) is not None:
            return self.nodes.constant(numbers, type)
        return self.nodes.cast(self.tensors[value], type)

    def _number_type(self, *values: Value) -> int:
        types = {self.tensors[value].type for value in values if value in self.tensors}
        return next(
            (candidate for candidate in (DOUBLE, FLOAT) if candidate in types), self.precision
        )

    def _alike(self, *values: Value) -> list[OnnxValue]:
        return [self.tensor(value, self._number_type(*values)) for value in values]

    def _primitive(self, value: Value) -> OnnxValue:
        nodes = self.nodes
        match value:
            case Cells():
                return joined_columns(nodes, [self.columns[name] for name in value.columns])
            case Level():
                return level_numbers(nodes, self.columns[value.encoder.column], value)
            case Map() if bounded := _as_minimum(value):
                return nodes.add("Min", *self._alike(*bounded))
            case Map(operation=name) | Function(name=name):
                return self._element_wise(name, *value.operands)
            case Assemble():
                return self._assemble(value)
            case MatMul():
                return self._matmul(value)
        if not value.operands:
            raise _unknown(value)
        source, *others = value.operands
        x = self.tensor(source)
        match value:
            case Reduce():
                op = "ReduceSum" if value.operation == "add" else "ReduceMax"
                folded = nodes.add(op, x, nodes.constant(value.axes))
                kept = tuple(1 if at in value.axes else n for at, n in enumerate(source.shape))
                return self.reshaped(folded, kept, value.shape)
            case Broadcast() if STEPS not in value.shape:
                return self._broadcast(x, value.shape)
            case Reshape():
                return self.reshaped(x, source.shape, value.shape)
            case Transpose():
                return nodes.transpose(x, value.axes)
            case Slice():
                return self._slice(x, value)
            case Window():
                return self._patches(x, value)
            case Gather():
                return nodes.add("Gather", x, self.tensor(others[0], INT64))
            case Take():
                return nodes.add("Gather", x, nodes.constant(value.places), axis=-1)
            case StepsAt():
                return nodes.add("GatherND", x, self.tensor(others[0], INT64), batch_dims=1)
            case Length():
                return self.reshaped(real_steps(nodes, x, source.shape), (ROWS,), value.shape)
            case Times():
                return nodes.reshape(times(nodes, x), [max(n, -1) for n in value.shape])
        raise _unknown(value)

    def _element_wise(self, name: str, *operands: Value) -> OnnxValue:
        nodes, (first, *others) = self.nodes, operands
        match name:
            case "copy":
                return self.tensor(first)
            case "single":
                return self.tensor(first, FLOAT)
            case "where":
                chosen = self._alike(*others)
                return nodes.add("Where", self.tensor(first, BOOL), *chosen, type=chosen[0].type)
            case "is_nan":
                return nodes.add("IsNaN", self.tensor(first), type=BOOL)
            case "less" | "equal":
                return nodes.add(name.title(), *self._alike(*operands), type=BOOL)
            case "maximum" if isinstance(others[0], Constant) and others[0].number == 0:
                return nodes.add("Relu", self.tensor(first))
        return nodes.add(_RENAMED.get(name, name.title()), *self._alike(*operands))

    def reshaped(self, x: OnnxValue, old: Extents, new: Extents) -> OnnxValue:
        if old == new:
            return x
        kept = len(list(itertools.takewhile(lambda p: p[0] == p[1], zip(old, new, strict=False))))
        if STEPS in new[kept:]:
            raise CannotExport(ONNX, "a layer moves the time axis of a sequence")
        return self.nodes.reshape(x, [0] * kept + list(new[kept:]))

    def _matmul(self, value: MatMul) -> OnnxValue:
        left, right = (operand.shape for operand in value.operands)
        free, inner = left[: -value.depth], element_count(right[: value.depth])
        width = element_count(right[value.depth :])
        a, b = self._alike(*value.operands)
        a, b = self.reshaped(a, left, (*free, inner)), self.reshaped(b, right, (inner, width))
        return self.reshaped(self.nodes.add("MatMul", a, b), (*free, width), value.shape)

    def _broadcast(self, x: OnnxValue, shape: Extents) -> OnnxValue:
        nodes = self.nodes
        extents = nodes.constant([extent for extent in shape if extent != ROWS])
        if ROWS in shape:
            rows = nodes.add("Shape", next(iter(self.columns.values())), type=INT64, end=1)
            extents = nodes.add("Concat", rows, extents, axis=0)
        return nodes.add("Expand", x, extents)

    def _slice(self, x: OnnxValue, value: Slice) -> OnnxValue:
        axes = [at for at, n in enumerate(value.shape) if n != value.operands[0].shape[at]]
        starts = [value.starts[at] for at in axes]
        ends = [value.starts[at] + value.shape[at] or _END for at in axes]
        return (
            self.nodes.add("Slice", x, *map(self.nodes.constant, (starts, ends, axes)))
            if axes
            else x
        )

    def _patches(self, image: OnnxValue, value: Window) -> OnnxValue:
        nodes = self.nodes
        for axis in (2, 1):
            corners = np.arange(value.shape[axis])[:, None] * value.stride[axis - 1]
            places = nodes.constant(corners + np.arange(value.shape[axis + 2]))
            image = nodes.add("Gather", image, places, axis=axis)
        return nodes.transpose(image, (0, 1, 3, 2, 4, 5))

    def _assemble(self, value: Assemble) -> OnnxValue:
        nodes, pieces = self.nodes, self._alike(*value.operands)
        if len(pieces) == 1:
            (before,), inner = value.starts, value.operands[0].shape
            after = np.subtract(value.shape, inner) - before
            fill = nodes.constant(value.fill, pieces[0].type)
            return nodes.add("Pad", *pieces, nodes.constant([*before, *after]), fill)
        axis = int(np.argmax(value.starts[-1]))
        ends = list(itertools.accumulate(piece.shape[axis] for piece in value.operands))
        if [*map(sum, value.starts), value.shape[axis]] != [0, *ends]:
            raise CannotExport(ONNX, "a layer joins tensors that do not lie in a line")
        return nodes.add("Concat", *pieces, axis=axis)

    def _scan(self, loop: Loop) -> None:
        nodes, delays = self.nodes, loop.scan.delays
        outer = [self._broadcast(self.tensor(x.operands[0]), one_step(x)) for x in delays]
        outer += [self.tensors[x] for x in loop.sequences]
        body = replace(self, nodes=nodes.body(), tensors=dict(self.tensors))
        inputs = [OnnxValue(nodes.new_name("step"), x.type) for x in outer]
        # ONNX takes the time axis out of a step, and the engine leaves it in.
        time = nodes.constant([TIME_AXIS])
        steps = [body.nodes.add("Unsqueeze", x, time) for x in inputs[len(delays) :]]
        body.tensors |= zip([*delays, *loop.sequences], inputs[: len(delays)] + steps, strict=True)
        for value in loop.scan.values:
            if value not in delays:
                body.tensors[value] = body._primitive(value)
        outputs = [body.tensor(delay.source) for delay in delays]
        outputs += [body.nodes.add("Squeeze", body.tensor(x), time) for x in loop.results]
        taken, given = ([x.described() for x in side] for side in (inputs, outputs))
        reverse = int(loop.scan.reverse)
        attributes = {
            "body": helper.make_graph(body.nodes.needed_for(outputs), "step", taken, given),
            "num_scan_inputs": len(steps),
            "scan_input_axes": [TIME_AXIS] * len(steps),
            "scan_input_directions": [reverse] * len(steps),
            "scan_output_axes": [TIME_AXIS] * len(loop.results),
            "scan_output_directions": [reverse] * len(loop.results),
        }
        names = nodes.add_several("Scan", outer, len(outputs), attributes)
        for value, name in zip(loop.results, names[len(delays) :], strict=True):
            self.tensors[value] = OnnxValue(name, self.precision)


def _negated(value: Value) -> Value | None:
    match value:
        case Constant():
            return as_value(-value.number)
        case Map(operation="multiply", operands=(x, Constant(number=-1))):
            return x
    return None


def _as_minimum(value: Value) -> list[Value] | None:
    """The operands of a minimum, which the engine writes as -maximum(-a, -b)."""
    inner = _negated(value)
    if not isinstance(inner, Map) or inner.operation != "maximum":
        return None
    a, b = map(_negated, inner.operands)
    return [a, b] if a and b else None


def _unknown(value: Value) -> CannotExport:
    return CannotExport(ONNX, f"a layer uses the primitive {type(value).__name__}")
