"""Rows that only one thread touches are kept in that thread's own copy of the arena.

In one arena, a core's prefetcher runs on into its neighbour's rows, and a reused place passes
from core to core. Between cores that share no cache, that takes up to a third of a step.
"""

from gpu_engine.backends.cpu.ir import INT, Register
from gpu_engine.backends.cpu.nest import Step
from gpu_engine.compiler.kernels import Kernel, Task, kernels_of
from gpu_engine.compiler.memory import Buffer
from gpu_engine.compiler.plan import Routine

MOST_COPIED_FLOATS = 2**24  # in all copies. More would stay in no cache anyway


def buffers_by_rows(routine: Routine, team_size: int) -> set[Buffer]:
    """The scratch in which no thread needs another's rows, if the groups divide evenly."""
    tasks = [task for phase in routine.phases for task in phase]
    crossing = [task for task in tasks if not _keeps_to_rows(task, routine.batch_size, team_size)]
    crossed = {b for task in crossing for kernel in kernels_of(task) for b in kernel.buffers}
    return {b for b in routine.buffers if b.kind == "scratch" and b.row_stride} - crossed


def arena_for_rows(routine: Routine, step: Step, own: Register, shared: Register) -> Register:
    """The thread's own, unless in this step its groups hold another thread's rows."""
    if not (size := max(kernel.group_rows for kernel in routine.kernels)):
        return own
    rows, threads = (own.function.register(INT, count) for count in (step.rows, step.threads))
    whole_groups_each = routine.batch_size // size // threads
    is_even = rows.equals(routine.batch_size) & rows.equals(whole_groups_each * threads * size)
    return is_even.select(own, shared)


def _keeps_to_rows(task: Task, batch_size: int, team_size: int) -> bool:
    if isinstance(task, Kernel) and task.group_rows:
        return batch_size % (task.group_rows * team_size) == 0
    return task.sharing == "rows"
