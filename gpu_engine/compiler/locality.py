"""Rewrites that keep a processor's work within its caches. A GPU is better off without them."""

from dataclasses import replace

from gpu_engine.compiler.kernels import Kernel, Store
from gpu_engine.compiler.layout import row_major
from gpu_engine.compiler.memory import Access, Buffer, Strides, ceil_div
from gpu_engine.graph.values import (
    ROWS,
    TIME_AXIS,
    Counter,
    MatMul,
    Reduce,
    Value,
    as_value,
    element_count,
)

_DEEP = 2048
"""Terms in a sum, above which its operands no longer stay in the second-level cache."""

_CHUNK = 128
"""A partial sum of at least this many terms is cheap to store, relative to computing it."""

_GROUP, _MOST_GROUPS = 16, 8
"""The fewest rows that are summed apart from the others, and the most such groups in a batch."""

_OUTWEIGHING = 0.5
"""Above this ratio of weights to activations, moving activations between cores is cheaper."""

_WIDE = 64


def sink_into_scans(kernels: list[Kernel]) -> None:
    """Move a kernel into a scan's loop if only that scan reads it, as with an input projection."""
    users = _users(kernels)
    for kernel in reversed(kernels):
        written = {store.access.buffer: store.access for store in kernel.stores}
        others = {other for buffer in written for other in users[buffer]} - {kernel}
        scan, *more = {other.scan for other in others} or {None}
        if kernel.scan or not scan or more or kernel.shape[:2] != (ROWS, scan.steps):
            continue
        reads = [access for k in others for access in k.reads if access.buffer in written]
        in_step = all(a.strides[TIME_AXIS] == written[a.buffer].strides[TIME_AXIS] for a in reads)
        is_sole_writer = not any(s.access.buffer in written for k in others for s in k.stores)
        if in_step and is_sole_writer and all(buffer.kind == "scratch" for buffer in written):
            kernel.scan = scan


def keep_one_step(kernels: list[Kernel]) -> None:
    """Shrink the buffers that are written and read within one step of a scan."""
    shrunk = set()
    for buffer, (first, *rest) in _users(kernels).items():
        if buffer.kind == "scratch" and first.scan and all(k.scan is first.scan for k in rest):
            time_stride = max(a.time_stride for a in first.accesses if a.buffer is buffer)
            if time_stride * first.scan.steps == buffer.size:  # time-major
                buffer.size = time_stride
                shrunk.add(buffer)
    for kernel in kernels:
        kernel.change_accesses(lambda a: replace(a, time_stride=0) if a.buffer in shrunk else a)


def split_deep_sums(kernels: list[Kernel], batch_size: int) -> list[Kernel]:
    """Sum over all pixels or steps of a batch in parts, whose operands fit the cache."""
    added = []
    for kernel in kernels:
        is_sum = isinstance(kernel.core, MatMul) or (kernel.core and kernel.core.operation == "add")
        if not is_sum or len(kernel.depth) < 2 or ROWS in kernel.shape:
            continue
        per_part = element_count(kernel.depth[1:], batch_size)
        if kernel.depth[0] == ROWS and per_part >= _CHUNK and _has_small_result(kernel):
            added += _sum_by_rows(kernel, batch_size)
        elif _can_sum_by_groups(kernel, batch_size):
            added += _sum_by_groups(kernel, batch_size)
        elif element_count(kernel.depth, batch_size) > _DEEP and per_part >= _CHUNK // 4:
            added += _sum_in_chunks(kernel, per_part)
    return kernels + added


def share_by_columns(kernels: list[Kernel], batch_size: int) -> None:
    """Where weights outweigh a batch's activations, split each layer's columns among threads.

    If they split the batch, every thread would fetch all updated weights from other cores' caches.
    """
    on_batch = [k for k in kernels if isinstance(k.core, MatMul) and ROWS in k.shape]
    weights = sum(element_count(k.depth) * k.shape[-1] for k in on_batch)
    activations = sum(
        element_count(k.shape, batch_size) * (k.scan.steps if k.scan else 1) for k in on_batch
    )
    if weights <= _OUTWEIGHING * activations:
        return
    for kernel in kernels:
        is_layer = len(kernel.shape) == 2 and kernel.shape[-1] >= _WIDE and not kernel.scan
        is_plain = not any(a.lookup for a in kernel.accesses) and kernel.independent_axes == [0, 1]
        on_weights = isinstance(kernel.core, MatMul) or ROWS not in kernel.shape
        kernel.by_columns = is_layer and is_plain and on_weights


def _users(kernels: list[Kernel]) -> dict[Buffer, list[Kernel]]:
    users: dict[Buffer, list[Kernel]] = {}
    for kernel in kernels:
        for buffer in kernel.buffers:
            users.setdefault(buffer, []).append(kernel)
    return users


def _has_small_result(kernel: Kernel) -> bool:
    """Whether a result for each row takes little more memory than that row's operands."""
    return element_count(kernel.shape) <= 2 * kernel.shape[-1] * element_count(kernel.depth)


def _sum_by_rows(kernel: Kernel, batch_size: int) -> list[Kernel]:
    """Sum within each row while it is still in its thread's cache, then add up the rows."""
    partials = row_major("scratch", (ROWS, *kernel.shape), batch_size)
    parts = _summing_parts(kernel, partials, 1, accumulate=False)
    return [parts, _adding_up(kernel, partials, ROWS, parts)]


def _can_sum_by_groups(kernel: Kernel, batch_size: int) -> bool:
    assert kernel.core
    terms = kernel.expression(kernel.core.operands) if isinstance(kernel.core, Reduce) else []
    counts_rows = any(isinstance(term, Counter) for term in terms)
    is_large = batch_size >= 2 * _GROUP and element_count(kernel.depth, batch_size) > _DEEP // 4
    return kernel.depth[1:] == (ROWS,) and is_large and not counts_rows


def _sum_by_groups(kernel: Kernel, batch_size: int) -> list[Kernel]:
    """Sum each group of rows over all steps while it is in its thread's cache, then add up."""
    groups = min(_MOST_GROUPS, 2 ** (batch_size // _GROUP).bit_length() // 2)
    group_rows = ceil_div(batch_size, groups)
    partials = row_major("scratch", (groups, *kernel.shape), 1)
    group_sum = Access(partials.buffer, partials.strides[1:], time_stride=partials.strides[0])
    clearing, parts = _accumulating(kernel, group_sum, group_rows)
    parts.change_accesses(
        lambda a: (
            a
            if a.buffer is group_sum.buffer
            else replace(a, time_stride=a.strides[-1] * group_rows)
        )
    )
    clearing.group_rows = parts.group_rows = group_rows
    return [clearing, parts, _adding_up(kernel, partials, ceil_div(batch_size, group_rows), parts)]


def _adding_up(kernel: Kernel, partials: Access, count: int, parts: Kernel) -> Kernel:
    """Adds up the partial sums along their first axis, for the kernel to finish from."""
    total = row_major("scratch", kernel.shape, 1)
    partial = Value((count, *kernel.shape), ())
    core = Reduce(kernel.shape, (partial,), "add")
    adding = Kernel(kernel.shape, None, core, (count,), needs={parts})
    adding.loads[partial] = partials.restrided(lambda strides: (*strides[1:], strides[0]))
    adding.stores.append(Store(core, total.restrided(lambda strides: (*strides, 0))))
    _finish_from(kernel, total, adding)
    return adding


def _sum_in_chunks(kernel: Kernel, per_part: int) -> list[Kernel]:
    total = row_major("scratch", kernel.shape, 1)
    clearing, parts = _accumulating(kernel, total, per_part)
    _finish_from(kernel, total, parts)
    return [clearing, parts]


def _accumulating(kernel: Kernel, total: Access, per_part: int) -> tuple[Kernel, Kernel]:
    """Two kernels: one clears `total`, and one adds the kernel's sum to it, chunk by chunk."""
    outer = 1 if kernel.depth[0] == ROWS else kernel.depth[0]
    group = max(n for n in range(1, max(1, 2 * _CHUNK // per_part) + 1) if outer % n == 0)
    every_part = total.restrided(lambda strides: (0, *strides))
    parts = _summing_parts(kernel, every_part, group, accumulate=True)
    clearing = Kernel(kernel.shape, None, stores=[Store(as_value(0), total)])
    parts.needs.add(clearing)
    return clearing, parts


def _summing_parts(kernel: Kernel, into: Access, group: int, *, accumulate: bool) -> Kernel:
    """The kernel's sum for each `group` places of its outermost depth axis, now its first axis."""
    assert kernel.core
    rank, (outer, *inner) = len(kernel.shape), kernel.depth
    depth = (group, *inner) if group > 1 else tuple(inner)

    def parts_first(strides: Strides) -> Strides:
        return (strides[rank] * group, *strides[:rank], *strides[-len(depth) :])

    parts = Kernel((outer // group, *kernel.shape), None, kernel.core, depth, kernel.factors)
    if isinstance(kernel.core, Reduce):
        parts.loads = kernel.loads_for(kernel.core.operands)
    parts.change_accesses(lambda access: replace(access, strides=parts_first(access.strides)))
    into = into.restrided(lambda strides: (*strides, *[0] * len(depth)))
    parts.stores.append(Store(kernel.core, into, accumulate))
    parts.needs = set(kernel.needs)
    return parts


def _finish_from(kernel: Kernel, total: Access, writer: Kernel) -> None:
    """Leave the kernel with its fused expression alone, which now loads the sum."""
    assert kernel.core
    kernel.loads = kernel.loads_for(store.value for store in kernel.stores) | {kernel.core: total}
    kernel.core, kernel.depth, kernel.factors = None, (), ()
    rank = len(kernel.shape)
    kernel.change_accesses(lambda access: replace(access, strides=access.strides[:rank]))
    kernel.needs.add(writer)
