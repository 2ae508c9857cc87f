"""Orders kernels into phases: threads wait for each other only between two phases."""

from collections.abc import Sequence

from gpu_engine.compiler.kernels import Kernel, Loop, Task, kernels_of
from gpu_engine.graph.order import Scan, by_dependency

Phases = list[list[Task]]


def into_phases(kernels: list[Kernel]) -> Phases:
    scans: dict[Scan, list[Kernel]] = {}
    for kernel in kernels:
        if kernel.scan:
            scans.setdefault(kernel.scan, []).append(kernel)
    loops = {}
    for scan, members in scans.items():
        ordered = by_dependency(members, lambda k: [n for n in k.needs if n.scan is k.scan])
        # A step is too short to wait for other threads, so only the rows can be shared out.
        by_rows = all(kernel.sharing == "rows" for kernel in members)
        loops[scan] = Loop(scan, ordered, "rows" if by_rows else "none")

    def task_of(kernel: Kernel) -> Task:
        return loops[kernel.scan] if kernel.scan else kernel

    def needs(task: Task) -> set[Task]:
        return {task_of(need) for kernel in kernels_of(task) for need in kernel.needs} - {task}

    phases: Phases = []
    phase_of: dict[Task, int] = {}
    for task in by_dependency(list(dict.fromkeys(map(task_of, kernels))), needs):
        phase_of[task] = max(
            (phase_of[need] + (not _same_thread(need, task)) for need in needs(task)), default=0
        )
        if phase_of[task] == len(phases):
            phases.append([])
        phases[phase_of[task]].append(task)
    return phases


def needs_among(tasks: Sequence[Task]) -> dict[Task, set[Task]]:
    """Of tasks in their order, those that store something, each with those that it must follow."""
    task_of = {kernel: task for task in tasks for kernel in kernels_of(task)}
    needs: dict[Task, set[Task]] = {}
    stands_for: dict[Task, set[Task]] = {}  # a task that stores nothing passes its needs on
    for task in tasks:
        direct = {task_of[n] for k in kernels_of(task) for n in k.needs if n in task_of} - {task}
        stands_for[task] = {need for other in direct for need in stands_for[other]}
        if any(kernel.stores for kernel in kernels_of(task)):
            needs[task], stands_for[task] = stands_for[task], {task}
    return needs


def into_levels(tasks: Sequence[Task]) -> Phases:
    """Like phases, for threads that may take any element: no task needs another of its level."""
    levels: Phases = []
    level_of: dict[Task, int] = {}
    for task, needs in needs_among(tasks).items():
        level_of[task] = max((level_of[need] + 1 for need in needs), default=0)
        if level_of[task] == len(levels):
            levels.append([])
        levels[level_of[task]].append(task)
    return levels


def _same_thread(one: Task, other: Task) -> bool:
    """Whether each element that both touch is touched by the same thread in both."""
    return one.sharing == other.sharing != "parts"
