"""One CUDA kernel's text, and what a thread does at one index: load, compute, store."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partialmethod
from typing import NamedTuple

import numpy as np

from gpu_engine.backends.cuda.shapes import BLOCK, Space, Tuning
from gpu_engine.compiler.kernels import Kernel
from gpu_engine.compiler.memory import Access, Buffer
from gpu_engine.graph import noise
from gpu_engine.graph.values import (
    Constant,
    Counter,
    Map,
    Operation,
    Random,
    Value,
    element_count,
)

Point = Mapping[int, str]
"""The C variable that holds the index along each axis. An axis that is left out is at 0."""

OPERATIONS: dict[Operation, str] = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "maximum": "{0} > {1} || {0} != {0} ? {0} : {1}",  # fmaxf would hide a NaN
    "less": "{0} < {1} ? 1.0f : 0.0f",
    "equal": "{0} == {1} ? 1.0f : 0.0f",
    "where": "{0} != 0.0f ? {1} : {2}",
    "copy": "{0}",
    "sqrt": "sqrtf({0})",
    "exp": "expf({0})",
    "log": "logf({0})",
    "tanh": "tanhf({0})",
    "cos": "cosf({0})",
    "floor": "floorf({0})",
}


class Launch(NamedTuple):
    """A kernel of (clock, rows, time, a pointer for each buffer). Its text lacks only a name."""

    text: str
    buffers: list[Buffer]
    blocks: Callable[[int], int]
    """The number of blocks to launch, given the batch's row count."""


@dataclass(frozen=True)
class Setting:
    batch_size: int
    tuning: Tuning


class Body:
    def __init__(self, kernel: Kernel, setting: Setting) -> None:
        self.kernel = kernel
        self._setting = setting
        self._lines: list[str] = []
        self._indent = 1
        self._pointers: dict[Buffer, str] = {}
        self._written: set[Buffer] = set()

    def launch(self, blocks: Callable[[int], int]) -> Launch:
        parameters = ["const Clock* __restrict__ clock", "int live_rows", "int live_time"]
        for buffer, name in self._pointers.items():
            element = "long long" if buffer.kind == "order" else "float"
            constness = "" if buffer in self._written else "const "
            parameters.append(f"{constness}{element}* __restrict__ {name}")
        lines = [
            f"({', '.join(parameters)}) {{",
            f"  typedef {'long long' if self._is_wide else 'int'} Index;",
            "  const Index rows = live_rows, time = live_time, block = blockIdx.x;",
            "  const int thread = threadIdx.x;",
            *self._lines,
            "}",
        ]
        return Launch("\n".join(lines), list(self._pointers), blocks)

    def line(self, text: str) -> None:
        self._lines.append("  " * self._indent + text)

    def let(self, kind: str, expression: str) -> str:
        name = f"v{len(self._lines)}"
        self.line(f"const {kind} {name} = {expression};")
        return name

    @contextmanager
    def inside(self, header: str) -> Iterator[None]:
        self.line(f"{header} {{")
        self._indent += 1
        yield
        self._indent -= 1
        self.line("}")

    def unrolled(self, name: str, count: int) -> AbstractContextManager[None]:
        self.line("#pragma unroll")
        return self.inside(f"for (int {name} = 0; {name} < {count}; {name}++)")

    def for_each_thread(self, count: str) -> AbstractContextManager[None]:
        """Gives each of the first `count` threads of the grid its `number`."""
        self.line(f"const Index number = block * {BLOCK} + thread;")
        return self.inside(f"if (number < {count})")

    def point(self, space: Space, number: str) -> dict[int, str]:
        steps, point = space.steps(), {}
        for position, (axis, extent) in enumerate(space.extents.items()):
            index = number if steps[axis] == 1 else f"{number} / {steps[axis]}"
            point[axis] = self.let("Index", f"{index} % {extent}" if position else index)
        return point

    def finish(self, point: Point, core: str | None = None) -> None:
        """Compute and store the kernel's results, given its product's or reduction's."""
        kernel = self.kernel
        known: dict[Value, str] = {kernel.core: core} if kernel.core and core else {}
        # Every load comes before any store, since an update overwrites its own operand.
        results = self.evaluate([store.value for store in kernel.stores], point, known)
        for store in kernel.stores:
            self.store(store.access, point, results[store.value])

    def evaluate(
        self, values: Iterable[Value], point: Point, known: Mapping[Value, str]
    ) -> dict[Value, str]:
        results = dict(known)
        for value in self.kernel.expression(values):
            if value not in known:
                results[value] = self.let("float", self._formula(value, point, results))
        return results

    def element(self, access: Access, point: Point) -> str:
        buffer = access.buffer
        pointer = self._pointers.setdefault(buffer, f"p{len(self._pointers)}")
        batch_start = {"order": "clock->first + ", "output": f"clock->first * {buffer.size} + "}
        return f"{pointer}[{batch_start.get(buffer.kind, '')}{self._offset(access, point)}]"

    def store(self, access: Access, point: Point, value: str, *, adding: bool = False) -> None:
        self._written.add(access.buffer)
        self.line(f"{self.element(access, point)} {'+=' if adding else '='} {value};")

    def _formula(self, value: Value, point: Point, results: Mapping[Value, str]) -> str:
        loads = self.kernel.loads
        match value:
            case Random():
                position = self._offset(loads[value], point)
                seed, step, position_bits = (
                    _Bits(self, self.let("unsigned", f"(unsigned)({number})"))
                    for number in ("clock->seed", "clock->step", position)
                )
                bits = noise.fraction_bits(seed, step, value.stream, position_bits)
                return f"(float){bits.name} * {literal(2.0**-noise.FRACTION_BITS)}"
            case _ if value in loads:
                return self.element(loads[value], point)
            case Constant():
                return literal(value.number)
            case Counter():
                return "(float)rows" if value.name == "rows" else "(float)clock->step"
            case Map():
                return OPERATIONS[value.operation].format(*(results[x] for x in value.operands))
        raise NotImplementedError(type(value).__name__)

    def _offset(self, access: Access, point: Point) -> str:
        terms = [(index, access.strides[axis]) for axis, index in point.items()]
        terms.append(("time", access.time_stride))
        if access.lookup:  # always in 64 bits: a dataset is far larger than a batch
            row = self.element(access.lookup.indices, point)
            terms.append((f"(long long){row}", access.lookup.stride))
        products = [f"{index} * {stride}" for index, stride in terms if stride]
        return " + ".join([*products, str(access.offset)])

    @property
    def _is_wide(self) -> bool:
        kernel, rows = self.kernel, self._setting.batch_size
        sizes = [element_count(kernel.shape, rows), element_count(kernel.depth, rows)]
        sizes += [buffer.size for buffer in self._pointers]
        sizes += [access.buffer.size for access in kernel.loads.values()]
        return max(sizes) >= self._setting.tuning.wide_from


@dataclass
class _Bits:
    """An unsigned 32-bit variable, with the operators that `noise` uses."""

    body: Body
    name: str

    def _apply(self, operator: str, other: "_Bits | int") -> "_Bits":
        operand = other.name if isinstance(other, _Bits) else f"{other % 2**32}u"
        return _Bits(self.body, self.body.let("unsigned", f"{self.name} {operator} {operand}"))

    __add__ = partialmethod(_apply, "+")
    __mul__ = partialmethod(_apply, "*")
    __xor__ = partialmethod(_apply, "^")
    __rshift__ = partialmethod(_apply, ">>")


def literal(number: float) -> str:
    with np.errstate(over="ignore"):
        rounded = np.float32(number)
    if math.isfinite(rounded):
        return f"{float(rounded)!r}f"
    return f"__uint_as_float({int(rounded.view(np.uint32)):#x}u)"  # NVRTC has no INFINITY
