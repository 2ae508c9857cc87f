"""Products and reductions within one block. The threads that share a sum lie in one warp."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import product as combinations

from gpu_engine.backends.cuda import formulas
from gpu_engine.backends.cuda.body import BlockBody
from gpu_engine.backends.cuda.formulas import Result
from gpu_engine.backends.cuda.products import Product, Run, load_patch
from gpu_engine.backends.cuda.reduction import depth_of, folded_reads, runs_along_depth
from gpu_engine.backends.cuda.shapes import VECTOR, WARP, Space, power_of_two_within
from gpu_engine.compiler.kernels import Kernel
from gpu_engine.compiler.memory import Access, ceil_div, round_up

_LANES = (1, 2, 4, 8, 16, 32)
_SIDES = (1, 2, 4)
_SCHEDULERS = 4  # in a multiprocessor: each starts one instruction of one warp in a cycle
_CYCLES_ALONE = 3  # for each instruction of a warp that has its scheduler to itself
_CYCLES_TO_LOAD = 40
_LOADS_AT_ONCE = 4


@dataclass(frozen=True)
class _Division:
    """A thread keeps `high` by `wide` totals, and shares their terms with `lanes` - 1 others."""

    high: int
    wide: int
    lanes: int
    along_depth: bool
    """Whether the lanes of one sum are neighbouring threads."""

    @property
    def lane_stride(self) -> int:
        return 1 if self.along_depth else WARP // self.lanes

    def threads(self, down: int, across: int) -> int:
        slots = ceil_div(down, self.high) * ceil_div(across, self.wide)
        return round_up(slots * self.lanes, WARP)

    def locate(self, body: BlockBody, number: str) -> tuple[str, str]:
        """The variables of a thread's slot among the results, and of its lane."""
        stride = self.lane_stride
        slot = f"{number} / {self.lanes * stride} * {stride} + {number} % {stride}"
        return body.let("Index", slot), body.let("Index", f"{number} / {stride} % {self.lanes}")


def write_reduction(kernel: Kernel, body: BlockBody) -> None:
    results, reads = Space.of_results(kernel), folded_reads(kernel)
    depth, count = depth_of(kernel, reads), results.count(body.rows)
    along_depth = runs_along_depth(kernel, reads)
    most = min(WARP if along_depth else VECTOR, depth.count(body.rows) // 2, body.threads // count)
    division = _Division(1, 1, power_of_two_within(most), along_depth)
    with body.each(division.threads(1, count)) as number:
        slot, lane = division.locate(body, number)
        point, total = (
            body.point(results, slot),
            body.variable("float", formulas.empty_total(kernel)),
        )
        with (
            body.provided(f"{slot} < {results.size}"),
            body.counting("k", lane, depth.size, division.lanes, unroll=_LOADS_AT_ONCE),
        ):
            term = formulas.term(body, kernel, point | body.point(depth, "k"))
            body.line(f"{total} = {formulas.folded(kernel, total, term)};")
        (total,), _, finishes = _join_lanes(body, kernel, division, lane, [total])
        with body.provided(f"{finishes} && {slot} < {results.size}"):
            formulas.finish(body, kernel, [Result(point, core=total)])


def write_product(kernel: Kernel, body: BlockBody, registers: int = 0) -> None:
    """In a time loop, each thread keeps up to `registers` of the weights for all steps."""
    product = Product.of(kernel)
    down, across, depth = product.sizes(body.rows)
    if product.right.buffer.kind != "state":
        registers = 0
    division = min(
        (
            _Division(high, wide, lanes, product.depth.stride_in(product.right) == 1)
            for high, wide, lanes in combinations(_SIDES, _SIDES, _LANES)
            if high <= down and wide <= across and lanes <= depth
        ),
        key=lambda division: _cycles(kernel, product, division, body),
    )
    threads, step = division.threads(down, across), _terms_at_once(product, division, body.rows)
    stride, columns = step * division.lanes, ceil_div(across, division.wide)
    end = product.depth.size if product.depth.has_rows or depth % stride else None
    is_fixed = threads <= body.threads  # each thread has the same results in every time step
    kept_rounds = min(registers // (step * division.wide), ceil_div(depth, stride)) * is_fixed

    def loader(factor: Access, lines: Run) -> Callable[[str], list[list[str]]]:
        return lambda first: load_patch(body, factor, lines, Run(product.depth, first, step), end)

    with body.each(threads) as number:
        with body.before_loop() if is_fixed else nullcontext():
            slot, lane = division.locate(body, number)
            top = body.let("Index", f"{slot} / {columns} * {division.high}")
            side = body.let("Index", f"{slot} % {columns} * {division.wide}")
            load_left = loader(product.left, Run(product.down, top, division.high))
            load_right = loader(product.right, Run(product.across, side, division.wide))
            starts = [f"{lane} * {step} + {i * stride}" for i in range(kept_rounds)]
            kept = [load_right(start) for start in starts]
        totals = [body.variable("float", "0.0f") for _ in range(division.high * division.wide)]
        for start, right in zip(starts, kept, strict=True):
            _add_products(body, totals, load_left(start), right)
        # Counting rounds, not terms, gives every lane the same count, so the loop can unroll.
        unroll = max(1, 8 * _LOADS_AT_ONCE // (step * (division.high + division.wide)))
        with body.counting("k", kept_rounds * stride, depth, stride, unroll=unroll):
            start = body.let("Index", f"k + {lane} * {step}")
            _add_products(body, totals, load_left(start), load_right(start))
        totals, first, finishes = _join_lanes(body, kernel, division, lane, totals)
        results = []
        for i, total in enumerate(totals):
            row = body.let("Index", f"{top} + ({first} + {i}) / {division.wide}")
            column = body.let("Index", f"{side} + ({first} + {i}) % {division.wide}")
            exists = (
                f"{finishes} && {row} < {product.down.size} && {column} < {product.across.size}"
            )
            point = body.point(product.down, row) | body.point(product.across, column)
            results.append(Result(point, body.let("bool", exists), total))
        for i in range(0, len(results), _LOADS_AT_ONCE):
            formulas.finish(body, kernel, results[i : i + _LOADS_AT_ONCE])


def _add_products(
    body: BlockBody, totals: list[str], left: list[list[str]], right: list[list[str]]
) -> None:
    for k in range(len(left[0])):
        for total, (line, column) in zip(totals, combinations(left, right), strict=True):
            body.line(f"{total} += {line[k]} * {column[k]};")


def _join_lanes(
    body: BlockBody, kernel: Kernel, division: _Division, lane: str, totals: list[str]
) -> tuple[list[str], str, str]:
    """Fold the lanes' totals together. Partners swap halves, so each ends with a few whole ones.

    Returns those, the index of the first, and the condition on which this lane is to finish them.
    """
    first, finishes = "0", "true"
    for bit in _LANES[: _LANES.index(division.lanes)]:
        is_upper, half = f"({lane} & {bit})", len(totals) // 2
        if half:
            pairs = [
                (f"{is_upper} ? {upper} : {lower}", f"{is_upper} ? {lower} : {upper}")
                for lower, upper in zip(totals[:half], totals[half:], strict=True)
            ]
            first += f" + ({is_upper} ? {half} : 0)"
        else:
            pairs = [(totals[0], totals[0])]
            finishes += f" && !{is_upper}"
        totals = []
        for kept, sent in pairs:
            swap = f"__shfl_xor_sync(~0u, {sent}, {bit * division.lane_stride})"
            both = body.let("float", kept), body.let("float", swap)
            totals.append(body.let("float", formulas.folded(kernel, *both)))
    return totals, first, finishes


def _terms_at_once(product: Product, division: _Division, rows: int) -> int:
    is_deep = product.depth.count(rows) >= VECTOR * division.lanes
    has_vectors = any(map(product.depth.has_vectors_in, (product.left, product.right)))
    return VECTOR if is_deep and has_vectors else 1


def _cycles(kernel: Kernel, product: Product, division: _Division, body: BlockBody) -> float:
    """An estimate: the worst of issuing, the cache's line a cycle, and one warp's own pace."""
    down, across, depth = product.sizes(body.rows)
    high, wide, lanes = division.high, division.wide, division.lanes
    step = _terms_at_once(product, division, body.rows)
    rounds = ceil_div(depth, step * lanes)
    columns = min(WARP // lanes, ceil_div(across, wide))
    loads = lines = 0
    for factor, space, count, slots in (
        (product.left, product.down, high, ceil_div(WARP // lanes, columns)),
        (product.right, product.across, wide, columns),
    ):
        is_vector = any(
            Run(*run).is_vector_in(factor)
            for run in ((space, "", count), (product.depth, "", step))
        )
        needed = count * step // (VECTOR if is_vector else 1)
        if product.depth.stride_in(factor) == 1:
            lines += needed * slots * ceil_div(lanes * step, WARP)
        else:
            lines += needed * lanes * ceil_div(slots * count, WARP)
        loads += needed
    results, swaps = ceil_div(high * wide, lanes), high * wide * (lanes > 1) + _LANES.index(lanes)
    ending = len(kernel.expression(store.value for store in kernel.stores)) + 2 * VECTOR
    touched = len(kernel.loads) + len(kernel.stores)
    instructions = rounds * (high * wide * step + 2 * loads) + 4 * swaps + results * ending
    warps = division.threads(down, across) // WARP
    waiting = ceil_div(rounds * loads, 2 * _LOADS_AT_ONCE) * _CYCLES_TO_LOAD
    return max(
        warps * instructions / _SCHEDULERS,
        warps * (rounds * lines + swaps + results * touched * min(results, wide)),
        ceil_div(warps * WARP, body.threads) * (instructions * _CYCLES_ALONE + waiting),
    )
