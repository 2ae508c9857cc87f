"""Graphs as JavaScript functions, which call the helpers in this folder's scripts."""

import json
import re
from collections.abc import Mapping
from textwrap import indent

from epochal.features.text import MOST_IN_A_ROW
from epochal.formats.graphs import Loop, in_order, one_step
from epochal.formats.values import (
    STEPS,
    CannotExport,
    Cells,
    Function,
    Length,
    Level,
    Ngrams,
    StepsAt,
    Take,
    Times,
)
from gpu_engine.graph.values import (
    ROWS,
    Assemble,
    Broadcast,
    Constant,
    Delay,
    Extents,
    Gather,
    Map,
    MatMul,
    Reduce,
    Reshape,
    Slice,
    Table,
    Transpose,
    Value,
    Window,
)

JAVASCRIPT = "JavaScript"

_BUILT_IN = {
    **{name: f"Math.{name}" for name in ("sqrt", "exp", "log", "tanh", "cos", "floor")},
    **{name: f"Math.{name}" for name in ("abs", "pow", "sign", "sin")},
    "is_nan": "Number.isNaN",
    "single": "Math.fround",
}
_IDENTITY_OF = {"add": "0", "maximum": "-Infinity"}


def literal(data: object) -> str:
    """Data as source. It is ASCII, and cannot end a script element that it is pasted into."""
    return json.dumps(data).replace("<", "\\u003c")


class Functions:
    """Writes functions, and collects the constants that they refer to."""

    def __init__(self) -> None:
        self.constants: dict[str, str] = {}  # names by their source
        self._names: dict[Value, str] = {}
        self._count = 0

    def write(self, heading: str, given: Mapping[Value, str], results: list[Value]) -> str:
        """A function of the `given` expressions. It returns a list of the results."""
        self._names, self._count = dict(given), 0
        lines = [line for item in in_order(results) for line in self._lines(item)]
        body = "\n".join([*lines, f"return {self._list(results)};"])
        return f"{heading} {{\n{indent(body, '  ')}\n}}\n"

    def _lines(self, item: Value | Loop, *, is_step: bool = False) -> list[str]:
        if isinstance(item, Loop):
            return self._loop(item)
        if item in self._names:
            return []
        expression = self._expression(item, _shape(one_step(item) if is_step else item.shape))
        if re.fullmatch(r"[-+.\w\[\]]+", expression):  # a name or a number needs no line
            self._names[item] = expression
            return []
        return [f"const {self._declare([item])} = {expression};"]

    def _loop(self, loop: Loop) -> list[str]:
        delays = loop.scan.delays
        first = ", ".join(
            f"broadcast({self._tensor(x.operands[0])}, {_shape(one_step(x))})" for x in delays
        )
        call = f"scan({self._list(loop.sequences)}, [{first}], {literal(loop.scan.reverse)}"
        outside = dict(self._names)
        parameters = f"[{self._declare(delays)}], [{self._declare(loop.sequences)}]"
        body = [line for value in loop.scan.values for line in self._lines(value, is_step=True)]
        states = self._list([delay.source for delay in delays])
        body.append(f"return [{states}, {self._list(loop.results)}];")
        self._names = outside
        heading = f"const [{self._declare(loop.results)}] = {call}, ({parameters}) => {{"
        return [heading, indent("\n".join(body), "  "), "});"]

    def _expression(self, value: Value, shape: str) -> str:
        x = ", ".join(map(self._tensor, value.operands))
        match value:
            case Constant():
                return literal(value.number)
            case Table():
                return self._constant(f"tensor({shape}, {literal(value.numbers.ravel().tolist())})")
            case Map(operation="copy"):
                return x
            case Map(operation=name) | Function(name=name):
                arguments = ", ".join(self._names[operand] for operand in value.operands)
                return f"map({_BUILT_IN.get(name, name)}, {arguments})"
            case MatMul():
                return f"matmul({x}, {value.depth})"
            case Reduce():
                return f"reduce({value.operation}, {_IDENTITY_OF[value.operation]}, {x}, {shape})"
            case Broadcast() if STEPS not in value.shape:
                return f"broadcast({x}, {shape})"
            case Reshape():
                return f"reshape({x}, {shape})"
            case Transpose():
                return f"transpose({x}, {literal(value.axes)})"
            case Slice():
                return f"slice({x}, {literal(value.starts)}, {shape})"
            case Window():
                return f"patches({x}, {shape}, {literal(value.stride)})"
            case Assemble():
                return f"assemble([{x}], {literal(value.starts)}, {shape}, {literal(value.fill)})"
            case Gather():
                return f"gather({x})"
            case Take():
                return f"take({x}, {self._constant(literal(value.places.tolist()))})"
            case StepsAt():
                return f"reshape(gather({x}), {shape})"
            case Length():
                return f"tensor({shape}, [{x}.shape[1]])"
            case Times():
                return f"reshape(times({x}), {shape})"
            case Cells() if len(value.columns) > 1:
                return f"numbersOf(cells, {literal(value.columns)})"
            case Cells():
                return _cell(value.columns[0])
            case Level():
                numbers = self._constant(literal(value.numbers))
                return f"tensor({shape}, [{numbers}.at({_cell(value.encoder.column)})])"
            case Ngrams(encoder=text):
                known = f"new Map({literal(text.known)}.map((hash, at) => [hash, at]))"
                reader = "ngramSlots" if text.slots else "ngramIndices"
                size = text.slots or MOST_IN_A_ROW
                return f"{reader}({_cell(text.column)}, {self._constant(known)}, {size})"
        raise CannotExport(JAVASCRIPT, f"a layer uses the primitive {type(value).__name__}")

    def _declare(self, values: list[Value] | list[Delay]) -> str:
        for value in values:
            self._count += 1
            self._names[value] = f"v{self._count}"
        return ", ".join(self._names[value] for value in values)

    def _constant(self, source: str) -> str:
        return self.constants.setdefault(source, f"TABLE_{len(self.constants) + 1}")

    def _tensor(self, value: Value) -> str:
        name = self._names[value]
        return f"scalar({name})" if isinstance(value, Constant) else name

    def _list(self, values: list[Value]) -> str:
        return f"[{', '.join(map(self._tensor, values))}]"


def _cell(column: str) -> str:
    return f"cells.get({literal(column)})"


def _shape(shape: Extents) -> str:
    return literal([{ROWS: 1, STEPS: -1}.get(extent, extent) for extent in shape])
