"""Gives every buffer a place in one block of memory, and reuses the places of dead ones."""

from dataclasses import dataclass, field

from gpu_engine.compiler.kernels import kernels_of
from gpu_engine.compiler.memory import LINE, Buffer, round_up
from gpu_engine.compiler.phases import Phases

GAP = LINE
"""Floats left free after each place. They stagger equal buffers in the cache."""


@dataclass
class _Tenancy:
    """Buffers that follow one another in one place, and when it is in use."""

    buffers: list[Buffer]
    first_phase: int
    first_task: int
    last_phase: int = 0
    last_task: int = 0
    by_rows: bool = True
    """Whether each thread touches its own rows alone."""

    @property
    def size(self) -> int:
        return self.buffers[0].size

    @property
    def form(self) -> tuple[int, int]:
        return self.size, self.buffers[0].row_stride


@dataclass
class Arena:
    offsets: dict[Buffer, int] = field(default_factory=dict)
    size: int = 0
    """In floats, as are the offsets."""

    @classmethod
    def for_programs(cls, lasting: list[Buffer], programs: list[Phases]) -> "Arena":
        """The programs run one at a time, so their scratch buffers share the same memory."""
        arena = cls()
        for buffer in lasting:
            arena.offsets[buffer] = arena.size
            arena.size += _footprint(buffer.size)
        scratch_start = arena.size
        for phases in programs:
            arena._fit(_shared_within_phases(_tenancies(phases)), scratch_start)
        return arena

    def _fit(self, tenancies: list[_Tenancy], start: int) -> None:
        """Largest first, each at the lowest offset that is free throughout its phases."""
        placed: list[tuple[int, _Tenancy]] = []
        for new in sorted(tenancies, key=lambda tenancy: -tenancy.size):
            offset = start
            for taken, old in sorted(placed, key=lambda entry: entry[0]):
                if old.first_phase <= new.last_phase and new.first_phase <= old.last_phase:
                    if offset + _footprint(new.size) <= taken:
                        break
                    offset = max(offset, taken + _footprint(old.size))
            placed.append((offset, new))
            self.offsets.update(dict.fromkeys(new.buffers, offset))
            self.size = max(self.size, offset + _footprint(new.size))


def _footprint(size: int) -> int:
    return round_up(size, LINE) + GAP


def _tenancies(phases: Phases) -> list[_Tenancy]:
    found: dict[Buffer, _Tenancy] = {}
    tasks = [(phase, task) for phase, tasks in enumerate(phases) for task in tasks]
    for position, (phase, task) in enumerate(tasks):
        for buffer in (b for kernel in kernels_of(task) for b in kernel.buffers):
            if buffer.kind == "scratch":
                tenancy = found.setdefault(buffer, _Tenancy([buffer], phase, position))
                tenancy.last_phase, tenancy.last_task = phase, position
                tenancy.by_rows &= task.sharing == "rows"
    return list(found.values())


def _shared_within_phases(tenancies: list[_Tenancy]) -> list[_Tenancy]:
    """Inside a phase threads drift apart, so a place can pass only between like rows."""
    joined: list[_Tenancy] = []
    for new in tenancies:
        for old in joined:
            alike = old.by_rows and new.by_rows and old.form == new.form
            if alike and old.last_task < new.first_task and old.last_phase == new.first_phase:
                old.buffers += new.buffers
                old.last_phase, old.last_task = new.last_phase, new.last_task
                break
        else:
            joined.append(new)
    return joined
