"""What a kernel does at one place in its loops: load vectors, compute, store."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gpu_engine.backends.cpu.ir import FLOAT, INT, INT32, VOID, Function, Index, Register, Type
from gpu_engine.backends.cpu.nest import Point, Span, Step
from gpu_engine.backends.cpu.target import Target
from gpu_engine.backends.cpu.vector_math import OPERATIONS
from gpu_engine.compiler.kernels import Kernel
from gpu_engine.compiler.memory import Access, Buffer
from gpu_engine.graph import noise
from gpu_engine.graph.values import Constant, Counter, Map, Random, Value


class Cursor(NamedTuple):
    """One vector's worth of a kernel's indices: `length` neighbours along `axis`, from `point`."""

    point: Point
    axis: int
    length: Index

    @classmethod
    def along(cls, axis: int, span: Span, outer: Point) -> "Cursor":
        return cls({**outer, axis: span.start}, axis, span.length)


@dataclass
class Body:
    function: Function
    kernel: Kernel
    target: Target
    pointers: Mapping[Buffer, Register]
    step: Step

    @property
    def lanes(self) -> int:
        return self.target.lanes

    @property
    def vector(self) -> Type:
        return Type("float", self.lanes)

    def constant(self, number: float) -> Register:
        return self.function.register(self.vector, number)

    def finish(self, cursor: Cursor, core: Register | None = None) -> None:
        """Compute and store the kernel's results, given its matmul's or reduction's."""
        stores = self.kernel.stores
        known: dict[Value, Register] = {self.kernel.core: core} if self.kernel.core and core else {}
        # Every load comes before any store, since an update overwrites its own operand.
        results = self.evaluate([store.value for store in stores], cursor, known)
        for value, access, accumulate in stores:
            result = results[value] + self.load(access, cursor) if accumulate else results[value]
            self.store(access, cursor, result)

    def evaluate(
        self, values: Iterable[Value], cursor: Cursor, known: Mapping[Value, Register]
    ) -> dict[Value, Register]:
        results, loads = dict(known), self.kernel.loads
        for value in self.kernel.expression(values):
            match value:
                case Random():
                    results[value] = self._random(value, cursor)
                case _ if value in loads:
                    results[value] = self.load(loads[value], cursor)
                case Constant():
                    results[value] = self.constant(value.number)
                case Counter():
                    count = self.step.rows if value.name == "rows" else self.step.number
                    number = self.function.register(INT, count).cast("sitofp", "float")
                    results[value] = number.splat(self.lanes)
                case Map():
                    operands = [results[operand] for operand in value.operands]
                    results[value] = OPERATIONS[value.operation](*operands)
        return results

    def load(self, access: Access, cursor: Cursor) -> Register:
        """Lanes beyond the cursor's length hold no meaning, and touch no memory."""
        address, stride = self.address(access, cursor.point), access.strides[cursor.axis]
        if stride == 0 or cursor.length == 1:
            return address.load(FLOAT).splat(self.lanes)
        if stride == 1 and cursor.length == self.lanes:
            return address.load(self.vector)
        addresses = self._lane_addresses(address, stride)
        name = f"llvm.masked.{'load' if stride == 1 else 'gather'}.{self._suffix(addresses)}"
        mask = self.mask(cursor.length)
        return self.function.call(self.vector, name, addresses, mask, self.constant(0))

    def store(self, access: Access, cursor: Cursor, value: Register) -> None:
        address, stride = self.address(access, cursor.point), access.strides[cursor.axis]
        if cursor.length == 1:
            address.store(value.first_lane())
        elif stride == 1 and cursor.length == self.lanes:
            address.store(value)
        elif stride == 1 and isinstance(cursor.length, int) and not self.target.has_quick_masks:
            address.store(value.shuffle(value, range(cursor.length)))
        else:
            addresses = self._lane_addresses(address, stride)
            name = f"llvm.masked.{'store' if stride == 1 else 'scatter'}.{self._suffix(addresses)}"
            self.function.call(VOID, name, value, addresses, self.mask(cursor.length))

    def mask(self, count: Index) -> Register:
        if isinstance(count, int):
            return self.function.vector([int(lane < count) for lane in range(self.lanes)], "i1")
        return self.function.vector(range(self.lanes)) < self._int_lanes(count)

    def address(self, access: Access, point: Point) -> Register:
        element = INT if access.buffer.kind == "order" else FLOAT
        moving, fixed = self._offset(access, point)
        # Added separately, so that neighbouring addresses share one base register.
        return self.pointers[access.buffer].at(moving, element).at(fixed, element)

    def _offset(self, access: Access, point: Point) -> tuple[Index, int]:
        """The offset in two parts: one known only at run time, and a constant."""
        terms = [(index, access.strides[axis]) for axis, index in point.items()]
        terms.append((self.step.time, access.time_stride))
        if access.lookup:
            indices, stride = access.lookup
            address = self.address(indices, point)
            is_integer = indices.buffer.kind == "order"
            row = address.load(INT) if is_integer else address.load(FLOAT).cast("fptosi", "i64")
            terms.append((row, stride))
        products = [index * stride for index, stride in terms if stride]
        fixed = access.offset + sum(term for term in products if isinstance(term, int))
        return sum(term for term in products if not isinstance(term, int)), fixed

    def _random(self, value: Random, cursor: Cursor) -> Register:
        access = self.kernel.loads[value]
        moving, fixed = self._offset(access, cursor.point)
        lanes = self.function.vector(range(self.lanes)) * access.strides[cursor.axis]
        position = self._int_lanes(moving + fixed) + lanes
        seed, step = self._int_lanes(self.step.seed), self._int_lanes(self.step.number)
        bits: Register = noise.fraction_bits(seed, step, value.stream, position)
        return bits.cast("sitofp", "float") * 2.0**-noise.FRACTION_BITS

    def _int_lanes(self, index: Index) -> Register:
        return self.function.register(INT, index).cast("trunc", INT32.element).splat(self.lanes)

    def _lane_addresses(self, address: Register, stride: int) -> Register:
        if stride == 1:
            return address
        return address.at(self.function.vector([i * stride for i in range(self.lanes)], "i64"))

    def _suffix(self, addresses: Register) -> str:
        return f"{self.vector.suffix}.{addresses.type.suffix}"
