"""Orders kernels into phases: threads wait for each other only between two phases."""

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


def _same_thread(one: Task, other: Task) -> bool:
    """Whether each element that both touch is touched by the same thread in both."""
    return one.sharing == other.sharing != "parts"
