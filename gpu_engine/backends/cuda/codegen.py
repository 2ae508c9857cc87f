"""Writes a plan as one CUDA module, and for each routine the calls that make a step."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gpu_engine.backends.cuda.accumulation import without_accumulation
from gpu_engine.backends.cuda.body import Launch, Setting
from gpu_engine.backends.cuda.matmul import LibraryCall, write_matmul
from gpu_engine.backends.cuda.reduction import write_elementwise, write_reduction
from gpu_engine.backends.cuda.shapes import BLOCK, Tuning
from gpu_engine.compiler.kernels import Kernel, Loop, kernels_of
from gpu_engine.compiler.memory import LINE, Buffer, round_up
from gpu_engine.compiler.plan import Plan, Routine
from gpu_engine.graph.values import MatMul, Reduce

ADVANCE = "advance_clock"

# A graph freezes its kernels' arguments, so what changes from step to step lies on the device.
# Nothing is included: NVRTC has no standard headers.
_PRELUDE = f"""\
struct Clock {{
  long long first;  // this batch's place in the visit
  long long step;
  long long seed;
}};

extern "C" __global__ void {ADVANCE}(Clock* clock, int rows) {{
  clock->first += rows;
  clock->step += 1;
}}"""


class Call(NamedTuple):
    work: Launch | LibraryCall
    time: int


@dataclass(frozen=True)
class Code:
    source: str
    names: dict[str, str]
    """Function names by source text. Kernels that differ only in their buffers share one."""

    steps: dict[str, list[Call]]
    offsets: dict[Buffer, int]
    size: int
    """In floats: the plan's arena, then the room in which one launch leaves work for the next."""


def generate(plan: Plan, tuning: Tuning) -> Code:
    writer = _Writer(plan, tuning)
    steps = {name: list(writer.step(routine)) for name, routine in plan.routines.items()}
    kernels = [
        f'extern "C" __global__ void __launch_bounds__({BLOCK}) {name}{text}'
        for text, name in writer.names.items()
    ]
    source = "\n\n".join([_PRELUDE, *kernels]) + "\n"
    return Code(source, writer.names, steps, writer.offsets, writer.size)


class _Writer:
    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        self._tuning = tuning
        self._arena_size = self.size = plan.arena.size
        self.offsets = dict(plan.arena.offsets)
        self.names: dict[str, str] = {}

    def step(self, routine: Routine) -> Iterator[Call]:
        setting = Setting(routine.batch_size, self._tuning)
        for task in (task for phase in routine.phases for task in phase):
            kernels = [kernel for kernel in kernels_of(task) if kernel.stores]
            works = [work for kernel in kernels for work in self._write(kernel, setting)]
            times = range(1)
            if isinstance(task, Loop):
                times = range(task.scan.steps)[:: -1 if task.scan.reverse else 1]
            yield from (Call(work, time) for time in times for work in works)

    def _write(self, kernel: Kernel, setting: Setting) -> list[Launch | LibraryCall]:
        kernel, collectors = without_accumulation(kernel, setting)
        works: list[Launch | LibraryCall]
        match kernel.core:
            case MatMul():
                works = [*write_matmul(kernel, setting), *collectors]
            case Reduce():
                works = [*write_reduction(kernel, setting), *collectors]
            case None:
                works = [write_elementwise(kernel, setting), *collectors]
        end = self._arena_size
        for work in works:
            if isinstance(work, Launch):
                self.names.setdefault(work.text, f"kernel{len(self.names)}")
            for buffer in work.buffers:
                if buffer.kind == "scratch" and buffer not in self.offsets:
                    self.offsets[buffer] = end
                    end += round_up(buffer.size, LINE)
        self.size = max(self.size, end)
        return works
