"""ONNX nodes, each made once and kept only if an output needs it."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from gpu_engine.graph.values import Array

ONNX = "ONNX"
ML_DOMAIN = "ai.onnx.ml"
FLOAT, DOUBLE, BOOL = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.BOOL
INT32, INT64, STRING = TensorProto.INT32, TensorProto.INT64, TensorProto.STRING


class OnnxValue(NamedTuple):
    name: str
    type: int

    def described(self, shape: Sequence[int | str] | None = None) -> ValueInfoProto:
        return helper.make_tensor_value_info(self.name, self.type, shape)


ABSENT = OnnxValue("", FLOAT)  # an optional input that is left out


@dataclass
class Nodes:
    """The nodes of one graph. A loop's body shares the constants and names of the outer graph."""

    prefix: str
    _serials: Iterator[int] = field(default_factory=itertools.count)
    _constants: dict[tuple[Any, ...], tuple[str, Array]] = field(default_factory=dict)
    _made: dict[tuple[Any, ...], NodeProto] = field(default_factory=dict)
    _makers: dict[str, NodeProto] = field(default_factory=dict)

    def body(self) -> Nodes:
        return Nodes(self.prefix, self._serials, self._constants)

    def new_name(self, kind: str) -> str:
        return f"{self.prefix}{kind.lower()}_{next(self._serials)}"

    def constant(self, values: Any, type: int = INT64) -> OnnxValue:
        array = np.asarray(values, helper.tensor_dtype_to_np_dtype(type))
        key = (type, array.shape, array.tobytes())
        name, _ = self._constants.setdefault(key, (self.new_name("constant"), array))
        return OnnxValue(name, type)

    def add(
        self, op: str, *inputs: OnnxValue, type: int | None = None, **attributes: Any
    ) -> OnnxValue:
        """A node with one output, by default of its first input's type."""
        return OnnxValue(self.add_several(op, inputs, 1, attributes)[0], type or inputs[0].type)

    def add_several(
        self, op: str, inputs: Sequence[OnnxValue], count: int, attributes: dict[str, Any]
    ) -> list[str]:
        node = helper.make_node(op, [x.name for x in inputs], [], **attributes)
        key = (node.SerializeToString(), count)
        if key not in self._made:
            node.output.extend(self.new_name(op) for _ in range(count))
            self._made[key] = node
            self._makers |= dict.fromkeys(node.output, node)
        return list(self._made[key].output)

    def cast(self, x: OnnxValue, type: int) -> OnnxValue:
        return x if x.type == type else self.add("Cast", x, type=type, to=type)

    def reshape(self, x: OnnxValue, shape: Sequence[int]) -> OnnxValue:
        """A 0 keeps the extent, and -1 stands for the rest."""
        return self.add("Reshape", x, self.constant(shape))

    def transpose(self, x: OnnxValue, axes: Sequence[int]) -> OnnxValue:
        x, earlier = self.untransposed(x)
        combined = [earlier[axis] for axis in axes] if earlier else list(axes)
        return x if combined == sorted(combined) else self.add("Transpose", x, perm=combined)

    def untransposed(self, x: OnnxValue) -> tuple[OnnxValue, list[int]]:
        """What a transposition was made from and its axes, or else `x` and no axes."""
        maker = self._makers.get(x.name)
        if maker is None or maker.op_type != "Transpose":
            return x, []
        return OnnxValue(maker.input[0], x.type), list(maker.attribute[0].ints)

    def named(self, x: OnnxValue, name: str) -> OnnxValue:
        """Rename a node's output, to make it one of the graph's."""
        for node in self._made.values():
            for names in (node.input, node.output):
                names[:] = [name if current == x.name else current for current in names]
        return OnnxValue(name, x.type)

    def needed_for(self, outputs: Iterable[OnnxValue]) -> list[NodeProto]:
        needed, kept = {x.name for x in outputs}, []
        for node in reversed(self._made.values()):
            if not needed.isdisjoint(node.output):
                needed.update(_reads(node))
                kept.append(node)
        return kept[::-1]

    def initializers(self, nodes: list[NodeProto]) -> list[TensorProto]:
        read = {name for node in nodes for name in _reads(node)}
        constants = self._constants.values()
        return [numpy_helper.from_array(array, name) for name, array in constants if name in read]


def _reads(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)
