"""The compiler's entry: programs in, kernels and their arena out."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from gpu_engine.compiler import locality
from gpu_engine.compiler.arena import Arena
from gpu_engine.compiler.fusion import fuse
from gpu_engine.compiler.kernels import Kernel, kernels_of
from gpu_engine.compiler.layout import Layout
from gpu_engine.compiler.memory import Access, Buffer
from gpu_engine.compiler.phases import Phases, into_phases
from gpu_engine.graph.order import leaves
from gpu_engine.graph.values import Extents, Program, State


@dataclass(frozen=True)
class Routine:
    """One program, compiled."""

    batch_size: int
    phases: Phases

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for phase in self.phases for task in phase for kernel in kernels_of(task)]

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(b for kernel in self.kernels for b in kernel.buffers))

    @property
    def arrays(self) -> list[Buffer]:
        """The inputs and outputs, which lie outside the arena."""
        return [buffer for buffer in self.buffers if buffer.kind in ("input", "output")]

    @property
    def operations(self) -> int:
        return sum(kernel.operations(self.batch_size) for kernel in self.kernels)


@dataclass(frozen=True)
class Plan:
    routines: dict[str, Routine]
    states: dict[str, tuple[Extents, Access]]

    @property
    def lasting(self) -> list[Buffer]:
        """The buffers that keep their contents from step to step."""
        tables = [b for each in self.routines.values() for b in each.buffers if b.kind == "table"]
        return [access.buffer for _, access in self.states.values()] + tables

    @cached_property
    def arena(self) -> Arena:
        """For a back end that runs the phases as they are."""
        return Arena.for_programs(self.lasting, [each.phases for each in self.routines.values()])


def plan(programs: Mapping[str, Program], *, for_caches: bool = False) -> Plan:
    layout = Layout.for_programs(programs.values(), for_caches=for_caches)
    states: dict[str, tuple[Extents, Access]] = {}
    routines = {}
    for name, program in programs.items():
        used = leaves([*program.results, *program.updates], State)
        for state in used:
            states.setdefault(
                state.name, (state.shape, layout.allocate("state", state.shape, 1, state.name))
            )
        places = {state: states[state.name][1] for state in used}
        kernels = fuse(program, layout, places)
        if for_caches:
            locality.sink_into_scans(kernels)
        for kernel in kernels:
            kernel.simplify(program.batch_size)
        if for_caches:
            locality.keep_one_step(kernels)
            kernels = locality.split_deep_sums(kernels, program.batch_size)
            locality.share_by_columns(kernels, program.batch_size)
        routines[name] = Routine(program.batch_size, into_phases(kernels))
    return Plan(routines, states)
