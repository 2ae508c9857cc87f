"""What a thread does at one index of a kernel: load, compute, store."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partialmethod
from typing import Literal, NamedTuple

import numpy as np

from gpu_engine.backends.cuda.body import Body, Point
from gpu_engine.compiler.kernels import Kernel
from gpu_engine.graph import noise
from gpu_engine.graph.values import Constant, Counter, Map, Operation, Random, Reduce, Value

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


class Result(NamedTuple):
    """One index of a kernel, the condition on which it exists, and its product or reduction."""

    point: Point
    condition: str | None = None
    core: str | None = None


def finish(body: Body, kernel: Kernel, results: Sequence[Result]) -> None:
    """Compute and store the results.

    Every load comes before any store. An update overwrites its own operand, and loads that are
    issued together wait for memory only once.
    """
    stored = [store.value for store in kernel.stores]
    computed = [evaluate(body, kernel, stored, result) for result in results]
    for result, names in zip(results, computed, strict=True):
        with body.provided(result.condition):
            for store in kernel.stores:
                body.store(store.access, result.point, names[store.value])


def evaluate(body: Body, kernel: Kernel, values: Iterable[Value], at: Result) -> dict[Value, str]:
    names: dict[Value, str] = {kernel.core: at.core} if kernel.core and at.core else {}
    for value in kernel.expression(values):
        if value not in names:
            names[value] = body.let("float", _formula(body, kernel, value, at, names))
    return names


def term(body: Body, kernel: Kernel, point: Point) -> str:
    """What the kernel's product or reduction takes in at one index of its depth."""
    if isinstance(kernel.core, Reduce):
        (operand,) = kernel.core.operands
        return evaluate(body, kernel, [operand], Result(point))[operand]
    return body.let("float", " * ".join(body.element(factor, point) for factor in kernel.factors))


def empty_total(kernel: Kernel) -> str:
    return literal(0 if _folding(kernel) == "add" else -math.inf)


def folded(kernel: Kernel, total: str, addition: str) -> str:
    return OPERATIONS[_folding(kernel)].format(total, addition)


def _folding(kernel: Kernel) -> Literal["add", "maximum"]:
    return kernel.core.operation if isinstance(kernel.core, Reduce) else "add"


def _formula(
    body: Body, kernel: Kernel, value: Value, at: Result, names: Mapping[Value, str]
) -> str:
    match value:
        case Random():
            position = body.offset(kernel.loads[value], at.point)
            seed, step, position_bits = (
                _Bits(body, body.let("unsigned", f"(unsigned)({number})"))
                for number in ("seed", "step", position)
            )
            bits = noise.fraction_bits(seed, step, value.stream, position_bits)
            return f"(float){bits.name} * {literal(2.0**-noise.FRACTION_BITS)}"
        case _ if value in kernel.loads:
            element = body.element(kernel.loads[value], at.point)
            return f"{at.condition} ? {element} : 0.0f" if at.condition else element
        case Constant():
            return literal(value.number)
        case Counter():
            return "(float)batch_rows" if value.name == "rows" else "(float)step"
        case Map():
            return OPERATIONS[value.operation].format(*(names[x] for x in value.operands))
    raise NotImplementedError(type(value).__name__)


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
