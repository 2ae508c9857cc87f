"""Gives every buffer a place in one block of memory, and reuses the places of dead ones."""

import bisect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from gpu_engine.compiler.kernels import Task, kernels_of
from gpu_engine.compiler.memory import LINE, Buffer, round_up
from gpu_engine.compiler.phases import Phases

GAP = LINE
"""Floats left free after each place. They stagger equal buffers in the cache."""

# A load stalls behind a recent store to the same offset in another page (4K aliasing). A weight and
# its optimizer state are walked side by side, so each starts a third of a page after the last.
_PAGE = 1024
_STAGGER = 21 * LINE
_SEGMENT = 64  # the alignment at which cuBLAS is fastest


@dataclass
class Arena:
    offsets: dict[Buffer, int] = field(default_factory=dict)
    size: int = 0
    """In floats, as are the offsets."""

    @classmethod
    def for_programs(cls, lasting: list[Buffer], programs: list[Phases]) -> "Arena":
        """The programs run one at a time, so their scratch buffers share the same memory."""
        space = _Space(end=0, footprint=_footprint)
        arena = cls({buffer: space.take(buffer) for buffer in lasting}, space.end)
        for phases in programs:
            scratch = _Space(end=space.end, footprint=_footprint)
            arena._place_scratch(phases, scratch)
            arena.size = max(arena.size, scratch.end)
        return arena

    @classmethod
    def for_stages(cls, lasting: list[Buffer], programs: list[list[list[Buffer]]]) -> "Arena":
        """For programs that run in stages, each of which uses all of its buffers at once."""
        space = _Space(end=0, footprint=_whole_segments)
        arena = cls({buffer: space.take(buffer) for buffer in lasting}, space.end)
        for stages in programs:
            scratch = _Space(end=space.end, footprint=_whole_segments)
            last_use = {buffer: number for number, stage in enumerate(stages) for buffer in stage}
            for number, stage in enumerate(stages):
                used = [buffer for buffer in dict.fromkeys(stage) if buffer.kind == "scratch"]
                arena.offsets |= {b: scratch.take(b) for b in used if b not in arena.offsets}
                for buffer in used:
                    if last_use[buffer] == number:
                        scratch.give_back(arena.offsets[buffer], _whole_segments(buffer))
            arena.size = max(arena.size, scratch.end)
        return arena

    def _place_scratch(self, phases: Phases, space: "_Space") -> None:
        """Place each scratch buffer, reusing the memory of those that are no longer needed.

        Threads are not synchronized within a phase. So until the phase ends, memory is reused only
        by a buffer with the same row layout, in which each thread overwrites only its own rows.
        """
        tasks = [task for phase in phases for task in phase]
        last_use = {buffer: task for task in tasks for buffer in _scratch(task)}
        crossed = {buffer for task in tasks if task.sharing != "rows" for buffer in _scratch(task)}
        for phase in phases:
            dead: dict[tuple[int, int] | None, list[Buffer]] = defaultdict(list)
            for task in phase:
                forms = {
                    b: None if b in crossed else (b.size, b.row_stride) for b in _scratch(task)
                }
                for buffer, form in forms.items():
                    if buffer not in self.offsets:
                        alike = dead[form].pop() if form and dead[form] else None
                        self.offsets[buffer] = self.offsets[alike] if alike else space.take(buffer)
                for buffer, form in forms.items():
                    if last_use[buffer] is task:
                        dead[form].append(buffer)
            for buffer in (buffer for buffers in dead.values() for buffer in buffers):
                space.give_back(self.offsets[buffer], _footprint(buffer))


@dataclass
class _Space:
    end: int
    footprint: Callable[[Buffer], int]
    holes: list[tuple[int, int]] = field(default_factory=list)
    """(size, offset), the smallest first."""

    def take(self, buffer: Buffer) -> int:
        """The offset of the smallest hole that is large enough, or else of new room at the end."""
        needed = self.footprint(buffer)
        best = bisect.bisect(self.holes, (needed,))
        if best == len(self.holes):
            self.end += needed
            return self.end - needed
        size, offset = self.holes.pop(best)
        self.give_back(offset + needed, size - needed)
        return offset

    def give_back(self, offset: int, size: int) -> None:
        bisect.insort(self.holes, (size, offset))


def _footprint(buffer: Buffer) -> int:
    size = round_up(buffer.size, LINE) + GAP
    if buffer.kind == "state" and size >= _PAGE:
        size += (_STAGGER - size) % _PAGE
    return size


def _whole_segments(buffer: Buffer) -> int:
    return round_up(buffer.size + GAP, _SEGMENT)


def _scratch(task: Task) -> list[Buffer]:
    return [b for kernel in kernels_of(task) for b in kernel.buffers if b.kind == "scratch"]
