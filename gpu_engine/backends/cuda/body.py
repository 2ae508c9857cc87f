"""The text of one piece of a launch, and how its threads are numbered.

A piece finds these variables declared: `thread`, `block` (counted within the piece), `batch_rows`,
`time`, `tf32`, `shared`, and the clock's `first`, `step` and `seed`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import count
from typing import NamedTuple

from gpu_engine.backends.cuda.shapes import WARP, Setting, Space
from gpu_engine.compiler.kernels import Kernel
from gpu_engine.compiler.memory import Access, Buffer, ceil_div, round_up
from gpu_engine.graph.values import ROWS, element_count

Point = Mapping[int, str]
"""The C variable that holds the index along each axis. An axis that is left out is at 0."""


class Piece(NamedTuple):
    """Work for some blocks. Pieces that do not depend on each other share one launch."""

    lines: list[str]
    pointers: dict[Buffer, str]
    """The names that the lines use, for the launch to declare."""

    blocks: int
    """For a full batch. In a short one, some find nothing to do."""

    shared_floats: int


class Body(ABC):
    def __init__(self, setting: Setting, rows: int) -> None:
        self.setting, self.threads = setting, setting.tuning.threads
        self.rows = rows
        """The most that the variable `rows` can be. It counts from the row `first_row` on."""

        self.blocks = ceil_div(setting.batch_size, rows)
        self.shared_floats = 0
        self._lines: list[str] = []
        self._indent = 0
        self._names = (f"v{number}" for number in count())
        self._pointers: dict[Buffer, str] = {}
        self._held: dict[Buffer, str] = {}

    @property
    @abstractmethod
    def parallel_threads(self) -> int:
        """About how many threads can work at once."""

    @abstractmethod
    def each(self, items: int) -> AbstractContextManager[str]:
        """Runs the enclosed lines for each number below `items`, and gives its variable."""

    def piece(self, kernels: Iterable[Kernel]) -> Piece:
        rows = self.setting.batch_size
        sizes = [element_count(axes, rows) for k in kernels for axes in (k.shape, k.depth)]
        sizes += [buffer.size for buffer in self._pointers]
        is_wide = max(sizes) >= self.setting.tuning.wide_from
        own_rows = "1" if self.rows == 1 else f"min(batch_rows - first_row, (Index){self.rows})"
        head = [
            f"typedef {'long long' if is_wide else 'int'} Index;",
            f"const Index first_row = {0 if self.rows == rows else f'block * {self.rows}'};",
            f"const Index rows = {own_rows};",
            *(["if (first_row >= batch_rows) return;"] if self.rows < rows else []),
        ]
        return Piece(head + self._lines, self._pointers, self.blocks, self.shared_floats)

    def line(self, text: str) -> None:
        self._lines.append("  " * self._indent + text)

    def let(self, kind: str, expression: str) -> str:
        return self.variable(f"const {kind}", expression)

    def variable(self, kind: str, start: str) -> str:
        name = next(self._names)
        self.line(f"{kind} {name} = {start};")
        return name

    @contextmanager
    def inside(self, header: str) -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        self._indent += 1
        yield
        self._indent -= 1
        self.line("}")

    def provided(self, condition: str | None) -> AbstractContextManager[None]:
        return self.inside(f"if ({condition})") if condition else nullcontext()

    def counting(
        self, name: str, start: object, end: object, stride: int, *, unroll: int = 1
    ) -> AbstractContextManager[None]:
        self.line(f"#pragma unroll {unroll}")
        return self.inside(f"for (Index {name} = {start}; {name} < {end}; {name} += {stride})")

    def point(self, space: Space, number: str) -> dict[int, str]:
        steps, point = space.steps(), {}
        for position, (axis, extent) in enumerate(space.extents.items()):
            index = f"({number})" if steps[axis] == 1 else f"({number}) / {steps[axis]}"
            if position:
                index += f" % {extent}"
            point[axis] = self.let("Index", f"first_row + {index}" if extent == ROWS else index)
        return point

    def pointer(self, buffer: Buffer) -> str:
        """To the buffer's place in the GPU's main memory."""
        return self._pointers.setdefault(buffer, f"p{len(self._pointers)}")

    def element(self, access: Access, point: Point) -> str:
        buffer = access.buffer
        batch_start = {"order": "first + ", "output": f"first * {buffer.size} + "}
        pointer = self._held.get(buffer) or self.pointer(buffer)
        return f"{pointer}[{batch_start.get(buffer.kind, '')}{self.offset(access, point)}]"

    def store(self, access: Access, point: Point, value: str, *, adding: bool = False) -> None:
        self.line(f"{self.element(access, point)} {'+=' if adding else '='} {value};")

    def offset(self, access: Access, point: Point) -> str:
        terms = [(index, access.strides[axis]) for axis, index in point.items()]
        terms.append(("(Index)time", access.time_stride))
        if access.lookup:  # always in 64 bits: a dataset is far larger than a batch
            row = self.element(access.lookup.indices, point)
            terms.append((f"(long long){row}", access.lookup.stride))
        products = [f"{index} * {stride}" for index, stride in terms if stride]
        return " + ".join([*products, str(access.offset)])


class GridBody(Body):
    """One pass over the whole batch, by as many blocks as it takes."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting, setting.batch_size)

    @property
    def parallel_threads(self) -> int:
        return self.setting.tuning.busy_threads

    @contextmanager
    def each(self, items: int) -> Iterator[str]:
        self.blocks = ceil_div(items, self.threads)
        number = self.let("Index", f"(Index)block * {self.threads} + thread")
        with self.provided(f"{number} < {items}"):
            yield number


class BlockBody(Body):
    """Many kernels in turn, by blocks that each own `rows` rows and never wait for one another."""

    def __init__(self, setting: Setting, rows: int) -> None:
        super().__init__(setting, rows)
        self._threads_taken = 0
        self._before_loop: list[str] | None = None

    @property
    def parallel_threads(self) -> int:
        return self.threads

    @contextmanager
    def each(self, items: int) -> Iterator[str]:
        # Kernels between two barriers start on different warps, so that they run side by side.
        shift = -self._threads_taken % self.threads
        self._threads_taken += round_up(items, WARP)
        with self.before_loop():
            start = self.let("Index", f"(thread + {shift}) % {self.threads}")
        if items <= self.threads:
            with self.provided(f"{start} < {items}"):
                yield start
        else:
            number = next(self._names)
            with self.counting(number, start, items, self.threads):
                yield number

    def barrier(self) -> None:
        self.line("__syncthreads();")
        self._threads_taken = 0

    def hold(self, buffer: Buffer) -> str:
        """From here on, the buffer lies in shared memory."""
        self._held[buffer] = self.variable("float* const", f"shared + {self.shared_floats}")
        self.shared_floats += held_size(buffer)
        return self._held[buffer]

    @contextmanager
    def time_loop(self, header: str) -> Iterator[None]:
        place, self._before_loop = len(self._lines), []
        self.line("#pragma unroll 1")
        with self.inside(header):
            yield
        self._lines[place:place] = self._before_loop
        self._before_loop = None

    @contextmanager
    def before_loop(self) -> Iterator[None]:
        """Within a time loop, the enclosed lines run once, ahead of it."""
        lines = self._lines
        if self._before_loop is not None:
            self._lines = self._before_loop
        yield
        self._lines = lines


def held_size(buffer: Buffer) -> int:
    return round_up(buffer.size, WARP)
