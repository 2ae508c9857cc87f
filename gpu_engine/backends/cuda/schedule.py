"""Cuts a step into stages, each of which waits for the one before.

Work that depends on nothing else in its stage shares one launch. So do chains of small kernels in
which no row depends on another. Nothing ever waits for another block within a launch.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from gpu_engine.backends.cuda import chains
from gpu_engine.backends.cuda.accumulation import without_accumulation
from gpu_engine.backends.cuda.body import Piece
from gpu_engine.backends.cuda.matmul import LibraryCall, matmul_passes
from gpu_engine.backends.cuda.reduction import grid_piece, reduction_passes, write_elementwise
from gpu_engine.backends.cuda.shapes import Setting, Tuning
from gpu_engine.compiler.kernels import Kernel, Loop, Task, kernels_of
from gpu_engine.compiler.memory import FLOAT_BYTES, Buffer
from gpu_engine.compiler.phases import needs_among
from gpu_engine.compiler.plan import Routine

_ELEMENT_COST = 8  # in multiplications of a product, whose operands are used many times


@dataclass
class Stage:
    pieces: list[Piece] = field(default_factory=list)
    library_calls: list[LibraryCall] = field(default_factory=list)
    repeats: list["Repeat"] = field(default_factory=list)

    @property
    def buffers(self) -> list[Buffer]:
        inner = [stage for repeat in self.repeats for stage in repeat.stages]
        return [
            *(buffer for piece in self.pieces for buffer in piece.pointers),
            *(buffer for call in self.library_calls for buffer in call.buffers),
            *(buffer for stage in inner for buffer in stage.buffers),
        ]

    def add(self, work: "Piece | LibraryCall | Repeat") -> None:
        match work:
            case Piece():
                self.pieces.append(work)
            case LibraryCall():
                self.library_calls.append(work)
            case Repeat():
                self.repeats.append(work)


@dataclass
class Repeat:
    """A recurrence too large for blocks that own rows: its stages are launched at each time."""

    times: range
    stages: list[Stage]


@dataclass
class Schedule:
    stages: list[Stage]
    is_resident: bool
    """Whether it is a single launch that can run many steps."""


def schedule(routine: Routine, tuning: Tuning, shared_bytes: int) -> Schedule:
    """`shared_bytes` is the most shared memory that the GPU gives one block."""
    setting = Setting(routine.batch_size, tuning)
    tasks = [task for phase in routine.phases for task in phase]
    fits = chains.resident_floats(tasks) * FLOAT_BYTES <= shared_bytes
    if fits and routine.operations <= tuning.resident_until:
        return Schedule([Stage([chains.resident_steps(tasks, setting)])], is_resident=True)
    return Schedule(_stages(tasks, setting), is_resident=False)


def _stages(tasks: Sequence[Task], setting: Setting) -> list[Stage]:
    stages: dict[int, Stage] = defaultdict(Stage)
    chained: dict[int, list[Task]] = defaultdict(list)
    last_stage: dict[Task, int] = {}
    for task, needs in needs_among(tasks).items():
        is_chained = _suits_a_chain(task, setting)
        first = max(
            (last_stage[n] + (not (is_chained and n in chained[last_stage[n]])) for n in needs),
            default=0,
        )
        last_stage[task] = first
        if is_chained:
            chained[first].append(task)
            continue
        for number, work in enumerate(_passes(task, setting), first):
            stages[number].add(work)
            last_stage[task] = number
    for number, chain in chained.items():
        if chain:
            stages[number].pieces.insert(0, chains.row_chain(_with_idle(chain, tasks), setting))
    return [stages[number] for number in sorted(stages)]


def _with_idle(chain: list[Task], tasks: Sequence[Task]) -> list[Task]:
    """Tasks that store nothing are never run, but others may be ordered through them."""
    return [t for t in tasks if t in chain or not any(kernel.stores for kernel in kernels_of(t))]


def _suits_a_chain(task: Task, setting: Setting) -> bool:
    kernels, rows, tuning = kernels_of(task), setting.batch_size, setting.tuning
    if any(store.accumulate for kernel in kernels for store in kernel.stores):
        return False
    if task.sharing != "rows" and rows > 1:
        return False
    work = sum(k.iterations(rows) * (1 if k.factors else _ELEMENT_COST) for k in kernels)
    most = tuning.looped_until if isinstance(task, Loop) else tuning.chained_until
    return work * setting.rows_per_block <= most * rows


def _passes(task: Task, setting: Setting) -> Sequence[Piece | LibraryCall | Repeat]:
    if isinstance(task, Loop):
        times = range(task.scan.steps)[:: -1 if task.scan.reverse else 1]
        return [Repeat(times, _stages(task.kernels, setting))]
    kernel, collectors = without_accumulation(task, setting.batch_size)
    collecting = [grid_piece(kernel, setting, collect) for collect in collectors]
    return [*_plain_passes(kernel, setting), *collecting]


def _plain_passes(kernel: Kernel, setting: Setting) -> Sequence[Piece | LibraryCall]:
    if kernel.factors:
        return matmul_passes(kernel, setting)
    if kernel.core:
        return reduction_passes(kernel, setting)
    return [grid_piece(kernel, setting, partial(write_elementwise, kernel))]
