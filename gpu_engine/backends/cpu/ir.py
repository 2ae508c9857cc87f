"""Writes LLVM IR as text. Python's operators on a `Register` emit instructions."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

type Index = int | Register
"""A 64-bit integer. Those known while generating are plain ints, and fold away."""

type Term = float | Register


@dataclass(frozen=True)
class Type:
    element: str
    lanes: int | None = None

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    @property
    def suffix(self) -> str:
        """How the names of LLVM's intrinsics spell this type."""
        element = {"float": "f32", "ptr": "p0"}.get(self.element, self.element)
        return f"v{self.lanes}{element}" if self.lanes else element

    def of(self, element: str) -> Type:
        return Type(element, self.lanes)


FLOAT, INT, INT32, POINTER, VOID = map(Type, ("float", "i64", "i32", "ptr", "void"))


@dataclass(frozen=True, eq=False)
class Register:
    function: Function
    type: Type
    name: str
    factors: tuple[Register, Register] | None = None
    """The two factors, if this is a product of floats. A later addition fuses with them."""

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __add__(self, other: Term) -> Register:
        return self if other == 0 and not self._is_float else self._arithmetic("add", other)

    def __mul__(self, other: Term) -> Register:
        return self if other == 1 else self._arithmetic("mul", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Term) -> Register:
        return self._arithmetic("sub", other)

    def __rsub__(self, other: float) -> Register:
        return self.like(other) - self

    def __truediv__(self, other: Term) -> Register:
        return self._arithmetic("div", other)

    def __floordiv__(self, other: Term) -> Register:
        return self._binary("udiv", other)

    def __rfloordiv__(self, other: int) -> Register:
        return self.like(other) // self

    def __and__(self, other: Term) -> Register:
        return self._binary("and", other)

    def __or__(self, other: Term) -> Register:
        return self._binary("or", other)

    def __xor__(self, other: Term) -> Register:
        return self._binary("xor", other)

    def __lshift__(self, other: int) -> Register:
        return self._binary("shl", other)

    def __rshift__(self, other: int) -> Register:
        return self._binary("lshr", other)

    def __lt__(self, other: Term) -> Register:
        return self._compare("fcmp olt" if self._is_float else "icmp slt", other)

    def __gt__(self, other: Term) -> Register:
        return self._compare("fcmp ogt" if self._is_float else "icmp sgt", other)

    def equals(self, other: Term) -> Register:
        return self._compare("fcmp oeq" if self._is_float else "icmp eq", other)

    def is_nan(self) -> Register:
        return self._compare("fcmp uno", self)

    def select(self, chosen: Register, otherwise: Term) -> Register:
        """For a condition: `chosen` where it holds."""
        return self.function.pure(chosen.type, f"select {self}, {chosen}, {chosen.like(otherwise)}")

    def cast(self, instruction: str, element: str) -> Register:
        result = self.type.of(element)
        return self.function.pure(result, f"{instruction} {self} to {result}")

    def intrinsic(self, name: str, *others: Register) -> Register:
        return self.function.call(self.type, f"llvm.{name}.{self.type.suffix}", self, *others)

    def like(self, term: Term) -> Register:
        return self.function.register(self.type, term)

    def splat(self, lanes: int) -> Register:
        vector = Type(self.type.element, lanes)
        first = self.function.pure(vector, f"insertelement {vector} poison, {self}, i32 0")
        return first.shuffle(first, [0] * lanes)

    def shuffle(self, other: Register, picks: Sequence[int]) -> Register:
        """Lanes picked from this vector followed by `other`."""
        mask = self.function.vector(picks)
        picked = Type(self.type.element, len(picks))
        return self.function.pure(picked, f"shufflevector {self}, {other}, {mask}")

    def first_lane(self) -> Register:
        return self.function.pure(Type(self.type.element), f"extractelement {self}, i32 0")

    def at(self, offset: Index, element: Type = FLOAT) -> Register:
        """For a pointer: the address so many elements on (or addresses, for a vector of them)."""
        step = self.function.register(INT, offset)
        return self.function.pure(step.type.of("ptr"), f"getelementptr {element}, {self}, {step}")

    def load(self, loaded: Type) -> Register:
        return self.function.emit(loaded, f"load {loaded}, {self}, align 4")

    def store(self, value: Register) -> None:
        self.function.emit(VOID, f"store {value}, {self}, align 4")

    def prefetch(self) -> None:
        """For a pointer, valid or not: start to bring its line into the nearest cache."""
        for_reading, nearest, as_data = (self.function.register(INT32, flag) for flag in (0, 3, 1))
        self.function.call(VOID, "llvm.prefetch.p0", self, for_reading, nearest, as_data)

    @property
    def _is_float(self) -> bool:
        return self.type.element == "float"

    def _arithmetic(self, name: str, other: Term) -> Register:
        # Products are fused into sums here: LLVM's choice would vary with the number of threads.
        if not self._is_float:
            return self._binary(name, other)
        other = self.like(other)
        if name == "mul":
            return replace(self._binary("fmul", other), factors=(self, other))
        if name == "div" or not (factors := other.factors or self.factors):
            return self._binary(f"f{name}", other)
        left, right = factors
        if other.factors:
            return (left._negated() if name == "sub" else left).intrinsic("fmuladd", right, self)
        return left.intrinsic("fmuladd", right, other._negated() if name == "sub" else other)

    def _negated(self) -> Register:
        return self.function.pure(self.type, f"fneg {self}")

    def _binary(self, instruction: str, other: Term) -> Register:
        return self.function.pure(self.type, f"{instruction} {self}, {self.like(other).name}")

    def _compare(self, instruction: str, other: Term) -> Register:
        text = f"{instruction} {self}, {self.like(other).name}"
        return self.function.pure(self.type.of("i1"), text)


class Variable:
    """A value that changes as a loop runs. LLVM keeps it in a register."""

    def __init__(self, initial: Register) -> None:
        self._type = initial.type
        self._slot = initial.function.stack(initial.type)
        self.set(initial)

    def get(self) -> Register:
        return self._slot.load(self._type)

    def set(self, value: Register) -> None:
        self._slot.store(value)


@dataclass
class Module:
    declarations: dict[str, str] = field(default_factory=dict)
    definitions: dict[str, str] = field(default_factory=dict)

    def source(self) -> str:
        undefined = [
            text for name, text in self.declarations.items() if name not in self.definitions
        ]
        return "\n".join([*undefined, *self.definitions.values()])


class Function:
    def __init__(self, module: Module) -> None:
        self.module = module
        self._numbers = itertools.count()
        self._parameters: list[str] = []
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._known: dict[str, Register] = {}  # pure instructions of the current block

    def parameter(self, kind: Type, attributes: str = "") -> Register:
        register = self._fresh(kind)
        self._parameters.append(f"{kind} {attributes} {register.name}")
        return register

    def text(self) -> str:
        """The definition, from the parameters on."""
        body = "\n  ".join([*self._allocations, *self._lines, "ret void"])
        return f"({', '.join(self._parameters)}) noinline nounwind {{\n  {body}\n}}"

    def register(self, kind: Type, term: Term) -> Register:
        """The term as it is or, if it is a number, as a constant of that type."""
        if isinstance(term, Register):
            return term
        if kind.element == "float":
            with np.errstate(over="ignore"):
                text = "0x" + struct.pack(">d", np.float32(term)).hex()
        else:
            text = str(int(term))
        return Register(self, kind, f"splat ({kind.element} {text})" if kind.lanes else text)

    def vector(self, numbers: Sequence[int], element: str = "i32") -> Register:
        items = ", ".join(f"{element} {number}" for number in numbers)
        return Register(self, Type(element, len(numbers)), f"<{items}>")

    def emit(self, result: Type, instruction: str) -> Register:
        register = self._fresh(result)
        self._lines.append(instruction if result == VOID else f"{register.name} = {instruction}")
        return register

    def pure(self, result: Type, instruction: str) -> Register:
        if instruction not in self._known:
            self._known[instruction] = self.emit(result, instruction)
        return self._known[instruction]

    def call(self, result: Type, name: str, *arguments: Register) -> Register:
        types = ", ".join(str(argument.type) for argument in arguments)
        self.module.declarations[name] = f"declare {result} @{name}({types})"
        return self.emit(result, f"call {result} @{name}({', '.join(map(str, arguments))})")

    def stack(self, kind: Type, count: int = 1) -> Register:
        register = self._fresh(POINTER)
        self._allocations.append(f"{register.name} = alloca {kind}, i32 {count}, align 64")
        return register

    def minimum(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b)
        return self.register(INT, a).intrinsic("smin", self.register(INT, b))

    def maximum(self, a: Index, b: Index) -> Index:
        return self.register(INT, a).intrinsic("smax", self.register(INT, b))

    def loop(self, start: Index, stop: Index, step: int = 1, *, unroll: int = 1) -> Iterator[Index]:
        """Yields the counter, for the body to be emitted. Up to `unroll` turns are unrolled."""
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= unroll * step:
            yield from range(start, stop, step)
            return
        counter = Variable(self.register(INT, start))
        with self.repeat() as go_on_while:
            index = counter.get()
            go_on_while(index < stop)
            yield index
            counter.set(index + step)

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Register], None]]:
        """An endless loop. What it yields leaves the loop unless the given condition holds."""
        top, end = self._label(), self._label()
        self._continue_at(top, f"br label %{top}")
        yield lambda condition: self._branch(condition, end)
        self._continue_at(end, f"br label %{top}")

    @contextmanager
    def when(self, condition: Register) -> Iterator[None]:
        end = self._label()
        self._branch(condition, end)
        yield
        self._continue_at(end, f"br label %{end}")

    def _branch(self, condition: Register, otherwise: str) -> None:
        then = self._label()
        self._continue_at(then, f"br {condition}, label %{then}, label %{otherwise}")

    def _continue_at(self, label: str, terminator: str) -> None:
        self._lines += [terminator, f"{label}:"]
        self._known = {}

    def _label(self) -> str:
        return f"block{next(self._numbers)}"

    def _fresh(self, kind: Type) -> Register:
        return Register(self, kind, f"%r{next(self._numbers)}")
