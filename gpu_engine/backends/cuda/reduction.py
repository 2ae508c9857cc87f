"""Kernels with a thread for each result, or a few that share its sum, always in the same order."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from gpu_engine.backends.cuda.body import OPERATIONS, Body, Launch, Point, Setting, literal
from gpu_engine.backends.cuda.shapes import BLOCK, Space, workspace
from gpu_engine.compiler.kernels import Kernel
from gpu_engine.compiler.memory import Access, ceil_div
from gpu_engine.graph.values import Reduce

_MOST_LANES = 32
_TERMS_PER_LANE = 4


class Parts(NamedTuple):
    """Sums that one launch leaves in parts, for a second to add up and finish."""

    access: Access
    number: int


def write_elementwise(kernel: Kernel, setting: Setting) -> Launch:
    body, results = Body(kernel, setting), Space.of_results(kernel)
    with body.for_each_thread(results.size):
        body.finish(body.point(results, "number"))
    return body.launch(lambda rows: ceil_div(results.count(rows), BLOCK))


def write_reduction(kernel: Kernel, setting: Setting) -> list[Launch]:
    """A `Reduce`, or a product that is too small or thin for tiles."""
    body, rank, core = Body(kernel, setting), len(kernel.shape), kernel.core

    def term(point: Point) -> str:
        if isinstance(core, Reduce):
            return body.evaluate(core.operands, point, {})[core.operands[0]]
        return body.let("float", " * ".join(body.element(f, point) for f in kernel.factors))

    folded = [access for access in kernel.reads if any(access.strides[rank:])]
    depth = Space.of_depth(kernel, [*folded, kernel.stores[0].access][0])
    reduction = _Reduction(body, setting, depth, folded, term)
    results = reduction.results.count(setting.batch_size)
    terms = depth.count(setting.batch_size)
    count = setting.tuning.parts(results * reduction.lanes, terms // reduction.lanes)
    parts = split(kernel, setting, count)
    return [reduction.write(parts), *write_second_pass(kernel, setting, parts)]


def split(kernel: Kernel, setting: Setting, count: int) -> Parts | None:
    if count == 1:
        return None
    results = Space.of_results(kernel)
    size = results.count(setting.batch_size)
    return Parts(workspace(kernel, results.steps(), size, count), count)


def deliver(body: Body, parts: Parts | None, point: Point, total: str) -> None:
    """Finish a whole sum, or leave it as the part that the variable `part` names."""
    if parts:
        body.store(parts.access, {**point, len(body.kernel.shape): "part"}, total)
    else:
        body.finish(point, total)


def write_second_pass(kernel: Kernel, setting: Setting, parts: Parts | None) -> list[Launch]:
    if parts is None:
        return []
    body = Body(replace(kernel, depth=(parts.number,)), setting)

    def term(point: Point) -> str:
        return body.let("float", body.element(parts.access, point))

    depth = Space.of_depth(body.kernel, parts.access)
    return [_Reduction(body, setting, depth, [parts.access], term).write(None)]


def write_bounds(body: Body, depth: Space, batch_size: int, parts: int) -> None:
    """Declares which `part` of the depth this block takes, and its `begin` and `end`."""
    length = ceil_div(depth.count(batch_size), parts)
    body.line(f"const Index part = block % {parts}, begin = part * {length};")
    body.line(f"const Index end = min(begin + {length}, (Index){depth.size});")


@dataclass
class _Reduction:
    body: Body
    setting: Setting
    depth: Space
    folded: list[Access]
    term: Callable[[Point], str]

    @property
    def results(self) -> Space:
        return Space.of_results(self.body.kernel)

    @property
    def lanes(self) -> int:
        """How many threads of a block share one result: a power of two."""
        rows = self.setting.batch_size
        most = min(_MOST_LANES, self.depth.count(rows) // _TERMS_PER_LANE)
        if not self._runs_along_depth:
            most = min(most, self.setting.tuning.busy_threads // self.results.count(rows))
        return 1 << (max(1, most).bit_length() - 1)

    def write(self, parts: Parts | None) -> Launch:
        body, results, lanes = self.body, self.results, self.lanes
        width, count = BLOCK // lanes, parts.number if parts else 1
        if self._runs_along_depth:
            body.line(f"const int lane = thread % {lanes}, slot = thread / {lanes};")
        else:
            body.line(f"const int lane = thread / {width}, slot = thread % {width};")
        body.line(f"const Index number = block / {count} * {width} + slot;")
        write_bounds(body, self.depth, self.setting.batch_size, count)
        point = body.point(results, "number")
        body.line(f"float total = {literal(0 if self._operation == 'add' else -math.inf)};")
        with (
            body.inside(f"if (number < {results.size})"),
            body.inside(f"for (Index k = begin + lane; k < end; k += {lanes})"),
        ):
            self._fold_in(self.term(point | body.point(self.depth, "k")))
        if lanes > 1:
            body.line(f"__shared__ float totals[{lanes}][{width + 1}];")
            body.line("totals[lane][slot] = total;")
            body.line("__syncthreads();")
        with body.inside(f"if (lane == 0 && number < {results.size})"):
            if lanes > 1:
                with body.unrolled("other", lanes - 1):
                    self._fold_in("totals[other + 1][slot]")
            deliver(body, parts, point, "total")
        return body.launch(lambda rows: ceil_div(results.count(rows), width) * count)

    def _fold_in(self, term: str) -> None:
        self.body.line(f"total = {OPERATIONS[self._operation].format('total', term)};")

    @property
    def _operation(self) -> Literal["add", "maximum"]:
        core = self.body.kernel.core
        return core.operation if isinstance(core, Reduce) else "add"

    @property
    def _runs_along_depth(self) -> bool:
        """Whether neighbours in memory belong to one result, rather than to neighbouring ones."""
        along, across = (
            any(space.stride_in(access) == 1 for access in self.folded)
            for space in (self.depth, self.results)
        )
        return along and not across
