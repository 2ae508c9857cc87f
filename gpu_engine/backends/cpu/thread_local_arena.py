"""Rows that only one thread touches are kept in a thread-local copy of the arena.

In a shared arena, one core prefetches the rows of the next, and reused memory moves from one core's
cache to another's. Between cores that share no cache, that traffic takes up to a third of a step.
"""

from gpu_engine.backends.cpu.ir import INT, Register
from gpu_engine.backends.cpu.nest import Step
from gpu_engine.compiler.kernels import Kernel, Task, kernels_of
from gpu_engine.compiler.memory import Buffer
from gpu_engine.compiler.plan import Routine

MOST_COPIED_FLOATS = 2**24  # over all copies; more than this would not fit in any cache


def thread_local_buffers(routine: Routine, thread_count: int) -> set[Buffer]:
    """Scratch buffers in which no thread needs another's rows, if row groups divide evenly."""
    tasks = [task for phase in routine.phases for task in phase]
    crossing = [
        task for task in tasks if not _keeps_to_rows(task, routine.batch_size, thread_count)
    ]
    crossed = {b for task in crossing for kernel in kernels_of(task) for b in kernel.buffers}
    return {b for b in routine.buffers if b.kind == "scratch" and b.row_stride} - crossed


def arena_for_rows(routine: Routine, step: Step, local: Register, shared: Register) -> Register:
    """The local arena, or the shared one in a step whose row groups span several threads."""
    if not (size := max(kernel.group_rows for kernel in routine.kernels)):
        return local
    rows, threads = (local.function.register(INT, count) for count in (step.rows, step.threads))
    whole_groups_each = routine.batch_size // size // threads
    is_even = rows.equals(routine.batch_size) & rows.equals(whole_groups_each * threads * size)
    return is_even.select(local, shared)


def _keeps_to_rows(task: Task, batch_size: int, thread_count: int) -> bool:
    if isinstance(task, Kernel) and task.group_rows:
        return batch_size % (task.group_rows * thread_count) == 0
    return task.sharing == "rows"
