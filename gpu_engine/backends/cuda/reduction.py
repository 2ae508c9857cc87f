"""Passes with a thread for each result, or a few that share its sum, always in the same order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from gpu_engine.backends.cuda import formulas
from gpu_engine.backends.cuda.body import Body, GridBody, Piece, Point
from gpu_engine.backends.cuda.formulas import Result
from gpu_engine.backends.cuda.shapes import WARP, Setting, Space, power_of_two_within, workspace
from gpu_engine.compiler.kernels import Kernel
from gpu_engine.compiler.memory import Access, ceil_div, round_up

RESULTS_AT_ONCE = 4
"""A thread that has many results loads the operands of this many together."""

_TERMS_PER_LANE = 4


class Parts(NamedTuple):
    """Sums that one pass leaves in parts, for a second to add up and finish."""

    access: Access
    number: int


def write_elementwise(kernel: Kernel, body: Body, core: Access | None = None) -> None:
    """`core` is where another pass has left the kernel's product."""
    space = Space.of_results(kernel)
    count = space.count(body.rows)
    at_once = min(RESULTS_AT_ONCE, ceil_div(count, body.parallel_threads))
    apart = round_up(ceil_div(count, at_once), WARP)
    with body.each(apart) as first:
        results = []
        for number in (f"{first} + {i * apart}" for i in range(at_once)):
            point, exists = body.point(space, number), body.let("bool", f"{number} < {space.size}")
            total = None
            if core:
                total = body.let("float", f"{exists} ? {body.element(core, point)} : 0.0f")
            results.append(Result(point, exists, total))
        formulas.finish(body, kernel, results)


def grid_piece(kernel: Kernel, setting: Setting, write: Callable[[Body], None]) -> Piece:
    body = GridBody(setting)
    write(body)
    return body.piece([kernel])


def reduction_passes(kernel: Kernel, setting: Setting) -> list[Piece]:
    """A `Reduce`, or a product that is too thin for tiles."""
    reduction = _Reduction(kernel, setting, folded_reads(kernel), formulas.term)
    results = reduction.results.count(setting.batch_size)
    terms = reduction.depth.count(setting.batch_size)
    count = setting.tuning.parts(results * reduction.lanes, terms // reduction.lanes)
    parts = split(kernel, setting, count)
    return [reduction.write(parts), *second_pass(kernel, setting, parts)]


def folded_reads(kernel: Kernel) -> list[Access]:
    return [access for access in kernel.reads if any(access.strides[len(kernel.shape) :])]


def depth_of(kernel: Kernel, reads: list[Access]) -> Space:
    return Space.of_depth(kernel, [*reads, kernel.stores[0].access][0])


def runs_along_depth(kernel: Kernel, reads: list[Access]) -> bool:
    """Whether neighbours in memory belong to one result, rather than to neighbouring ones."""
    along, across = (
        any(space.stride_in(access) == 1 for access in reads)
        for space in (depth_of(kernel, reads), Space.of_results(kernel))
    )
    return along and not across


def split(kernel: Kernel, setting: Setting, count: int) -> Parts | None:
    if count == 1:
        return None
    results = Space.of_results(kernel)
    size = results.count(setting.batch_size)
    return Parts(workspace(kernel, results.steps(), size, count), count)


def deliver(body: Body, kernel: Kernel, parts: Parts | None, results: Sequence[Result]) -> None:
    """Finish whole sums, or leave them as the part that the variable `part` names."""
    if parts is None:
        formulas.finish(body, kernel, results)
        return
    for point, condition, total in results:
        assert total
        with body.provided(condition):
            body.store(parts.access, {**point, len(kernel.shape): "part"}, total)


def second_pass(kernel: Kernel, setting: Setting, parts: Parts | None) -> list[Piece]:
    if parts is None:
        return []
    if parts.number == 1:
        return [grid_piece(kernel, setting, partial(write_elementwise, kernel, core=parts.access))]

    def term(body: Body, _: Kernel, point: Point) -> str:
        return body.let("float", body.element(parts.access, point))

    of_parts = replace(kernel, depth=(parts.number,))
    return [_Reduction(of_parts, setting, [parts.access], term).write(None)]


def write_bounds(body: Body, depth: Space, parts: int, unit: int = 1) -> None:
    """Declares which `part` of the depth this block takes, and its `begin` and `end`."""
    length = round_up(ceil_div(depth.count(body.rows), parts), unit)
    body.line(f"const Index part = block % {parts}, begin = part * {length};")
    body.line(f"const Index end = min(begin + {length}, (Index){depth.size});")


@dataclass
class _Reduction:
    kernel: Kernel
    setting: Setting
    reads: list[Access]
    term: Callable[[Body, Kernel, Point], str]

    @property
    def results(self) -> Space:
        return Space.of_results(self.kernel)

    @property
    def depth(self) -> Space:
        return depth_of(self.kernel, self.reads)

    @property
    def lanes(self) -> int:
        """How many threads of a block share one result: a power of two."""
        rows = self.setting.batch_size
        spare = self.setting.tuning.threads // self.results.count(rows)
        most = min(max(WARP, spare), self.depth.count(rows) // _TERMS_PER_LANE)
        if not runs_along_depth(self.kernel, self.reads):
            most = min(most, self.setting.tuning.busy_threads // self.results.count(rows))
        return power_of_two_within(most)

    def write(self, parts: Parts | None) -> Piece:
        body, kernel, results, lanes = GridBody(self.setting), self.kernel, self.results, self.lanes
        width, count = body.threads // lanes, parts.number if parts else 1
        body.blocks = ceil_div(results.count(body.rows), width) * count
        if runs_along_depth(kernel, self.reads):
            body.line(f"const int lane = thread % {lanes}, slot = thread / {lanes};")
        else:
            body.line(f"const int lane = thread / {width}, slot = thread % {width};")
        body.line(f"const Index number = (Index)block / {count} * {width} + slot;")
        write_bounds(body, self.depth, count)
        point = body.point(results, "number")
        body.line(f"float total = {formulas.empty_total(kernel)};")
        with (
            body.provided(f"number < {results.size}"),
            body.counting("k", "begin + lane", "end", lanes, unroll=4),
        ):
            term = self.term(body, kernel, point | body.point(self.depth, "k"))
            body.line(f"total = {formulas.folded(kernel, 'total', term)};")
        if lanes > 1:
            body.shared_floats = lanes * (width + 1)  # the spare column avoids bank conflicts
            body.line(f"shared[lane * {width + 1} + slot] = total;")
            body.line("__syncthreads();")
        with body.provided(f"lane == 0 && number < {results.size}"):
            with body.counting("other", 1, lanes, 1, unroll=WARP):
                term = body.let("float", f"shared[other * {width + 1} + slot]")
                body.line(f"total = {formulas.folded(kernel, 'total', term)};")
            deliver(body, kernel, parts, [Result(point, core="total")])
        return body.piece([kernel])
