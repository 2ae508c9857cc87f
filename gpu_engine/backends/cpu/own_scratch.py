"""Rows that only one thread touches are kept in that thread's own copy of the arena.

In one arena, a core's prefetcher runs on into its neighbour's rows, and a reused place passes
from core to core. Between cores that share no cache, that takes up to a third of a step.
"""

from gpu_engine.backends.cpu.ir import INT, Function, Register
from gpu_engine.backends.cpu.nest import Step
from gpu_engine.compiler.kernels import Kernel, Task, kernels_of
from gpu_engine.compiler.memory import Buffer
from gpu_engine.compiler.plan import Routine

MOST_COPIED_FLOATS = 2**24  # in all copies. More would stay in no cache anyway


def buffers_by_rows(routine: Routine, team_size: int) -> set[Buffer]:
    """The scratch in which no thread needs another's rows, given `groups_match_rows`."""
    tasks = [task for phase in routine.phases for task in phase]
    crossing = [task for task in tasks if not _keeps_to_rows(task, routine.batch_size, team_size)]
    crossed = {b for task in crossing for kernel in kernels_of(task) for b in kernel.buffers}
    return {b for b in routine.buffers if b.kind == "scratch" and b.row_stride} - crossed


def groups_match_rows(function: Function, routine: Routine, step: Step) -> Register:
    """Whether, in this step, each thread's groups consist of just its own rows."""
    size = max(kernel.group_rows for kernel in routine.kernels)
    rows, threads = function.register(INT, step.rows), function.register(INT, step.threads)
    if not size:
        return rows.equals(rows)
    whole_groups_each = routine.batch_size // size // threads
    return rows.equals(routine.batch_size) & rows.equals(whole_groups_each * threads * size)


def _keeps_to_rows(task: Task, batch_size: int, team_size: int) -> bool:
    if isinstance(task, Kernel) and task.group_rows:
        return batch_size % (task.group_rows * team_size) == 0
    return task.sharing == "rows"
