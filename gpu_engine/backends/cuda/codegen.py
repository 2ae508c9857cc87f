"""Writes a plan as one CUDA module, and for each routine the calls that make a step."""

from collections.abc import Iterator
from dataclasses import dataclass
from textwrap import indent
from typing import NamedTuple

from gpu_engine.backends.cuda import tiles
from gpu_engine.backends.cuda.body import Piece
from gpu_engine.backends.cuda.matmul import LibraryCall
from gpu_engine.backends.cuda.schedule import Stage, schedule
from gpu_engine.backends.cuda.shapes import Tuning
from gpu_engine.compiler.arena import Arena
from gpu_engine.compiler.memory import FLOAT_BYTES, Buffer
from gpu_engine.compiler.plan import Plan

ADVANCE = "advance_clock"
_MOST_PIECES = 12  # in one kernel: compiling takes longer than in proportion to its length

# A graph freezes its kernels' arguments, so what changes between its runs lies on the device.
# Nothing is included: NVRTC has no standard headers.
_PRELUDE = f"""\
struct Clock {{
  long long first;  // this batch's place in the visit
  long long step;
  long long seed;
}};

extern __shared__ float4 shared_vectors[];

extern "C" __global__ void {ADVANCE}(Clock* clock, int rows, int steps) {{
  clock->first += (long long)rows * steps;
  clock->step += steps;
}}

{tiles.PRELUDE}"""

_PARAMETERS = [
    "const Clock* __restrict__ clock",
    "int batch_rows",
    "int ahead",  # of the clock, in steps
    "int steps",
    "int time",
    "int tf32",
    "float* arena",
]
_OPENING = """\
const int thread = threadIdx.x;
float* const shared = (float*)shared_vectors;
long long first = clock->first + (long long)ahead * batch_rows, step = clock->step + ahead;
const long long seed = clock->seed;"""


class Launch(NamedTuple):
    """A kernel, which takes the parameters that all do and then a pointer to each array."""

    name: str
    arrays: list[Buffer]
    blocks: int
    shared_bytes: int


class Call(NamedTuple):
    work: Launch | LibraryCall
    time: int


class Step(NamedTuple):
    full_batch: list[Call]
    short_batch: list[Call]
    is_resident: bool
    """Whether it is a single launch that can run many steps."""


@dataclass(frozen=True)
class Code:
    source: str
    launches: list[Launch]
    steps: dict[str, Step]
    arena: Arena


def generate(plan: Plan, tuning: Tuning, shared_bytes: int) -> Code:
    """`shared_bytes` is the most shared memory that the GPU gives one block."""
    schedules = {name: schedule(each, tuning, shared_bytes) for name, each in plan.routines.items()}
    uses = [[stage.buffers for stage in each.stages] for each in schedules.values()]
    writer = _Writer(Arena.for_stages(plan.lasting, uses), tuning.threads)
    steps = {}
    for name, each in schedules.items():
        calls = list(writer.calls(each.stages))
        steps[name] = Step(
            [full for full, _ in calls], [short for _, short in calls], each.is_resident
        )
    source = "\n\n".join([_PRELUDE, *writer.texts]) + "\n"
    return Code(source, writer.launches, steps, writer.arena)


class _Writer:
    def __init__(self, arena: Arena, threads: int) -> None:
        self.arena, self._threads = arena, threads
        self.texts: list[str] = []
        self.launches: list[Launch] = []

    def calls(self, stages: list[Stage]) -> Iterator[tuple[Call, Call]]:
        """Each call as it is made for a full batch, and for a short one."""
        for stage in stages:
            for first in range(0, len(stage.pieces), _MOST_PIECES):
                call = Call(self._launch(stage.pieces[first : first + _MOST_PIECES]), 0)
                yield call, call
            for library_call in stage.library_calls:
                short = library_call.for_short_batches
                yield (
                    Call(library_call, 0),
                    Call(self._launch([short]) if short else library_call, 0),
                )
            for repeat in stage.repeats:
                calls = list(self.calls(repeat.stages))
                for time in repeat.times:
                    yield from ((Call(a.work, time), Call(b.work, time)) for a, b in calls)

    def _launch(self, pieces: list[Piece]) -> Launch:
        buffers = dict.fromkeys(buffer for piece in pieces for buffer in piece.pointers)
        arrays = [buffer for buffer in buffers if buffer not in self.arena.offsets]
        places = {buffer: f"array{number}" for number, buffer in enumerate(arrays)}
        parameters = [*_PARAMETERS, *(f"{_pointer_to(b)} {name}" for b, name in places.items())]
        lines, blocks = [_OPENING], 0
        for piece in pieces:
            inner = [f"const int block = blockIdx.x - {blocks};"]
            for buffer, pointer in piece.pointers.items():
                place = places.get(buffer) or f"arena + {self.arena.offsets[buffer]}"
                inner.append(f"{_pointer_to(buffer)} const {pointer} = {place};")
            blocks += piece.blocks
            lines.append(_braced(f"if (blockIdx.x < {blocks})", [*inner, *piece.lines, "return;"]))
        name = f"kernel{len(self.launches)}"
        header = f'extern "C" __global__ void __launch_bounds__({self._threads}) {name}'
        self.texts.append(_braced(f"{header}({', '.join(parameters)})", lines))
        shared_bytes = max(piece.shared_floats for piece in pieces) * FLOAT_BYTES
        self.launches.append(Launch(name, arrays, blocks, shared_bytes))
        return self.launches[-1]


def _pointer_to(buffer: Buffer) -> str:
    return "long long*" if buffer.kind == "order" else "float*"


def _braced(header: str, lines: list[str]) -> str:
    return "\n".join([f"{header} {{", *(indent(line, "  ") for line in lines), "}"])
