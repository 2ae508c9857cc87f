"""Stores that add several results into one place: overlapping windows, and repeated look-ups.

Atomic additions would come in another order on each run. So the kernel puts its results aside, and
a second pass gives each place to one thread, which collects what belongs there.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from gpu_engine.backends.cuda.body import Body
from gpu_engine.backends.cuda.products import Product
from gpu_engine.backends.cuda.shapes import Space, workspace
from gpu_engine.compiler.kernels import Kernel, Store
from gpu_engine.compiler.memory import Access, ceil_div
from gpu_engine.graph.values import ROWS, sized


def without_accumulation(
    kernel: Kernel, batch_size: int
) -> tuple[Kernel, list[Callable[[Body], None]]]:
    """The kernel with plain stores alone, and the writers of the passes that must follow it."""
    results = Space.of_results(kernel)
    steps = results.steps()
    if kernel.factors and not (product := Product.of(kernel)).across.has_rows:
        steps = product.steps(batch_size)  # as cuBLAS writes it, which saves a copy
    stores = []
    collectors: list[Callable[[Body], None]] = []
    for store in kernel.stores:
        if store.accumulate:
            aside = workspace(kernel, steps, results.count(batch_size))
            collect = _collect_rows if store.access.lookup else _collect_windows
            collectors.append(partial(collect, kernel, aside, store.access))
            strides = (*aside.strides[:-1], *[0] * len(kernel.depth))
            store = Store(store.value, replace(aside, strides=strides))
        stores.append(store)
    return replace(kernel, stores=stores), collectors


def _collect_windows(kernel: Kernel, aside: Access, target: Access, body: Body) -> None:
    """A thread for each address. It solves index . strides = address, largest stride first."""
    shape, strides = kernel.shape, target.strides
    axes = sorted((a for a in range(len(shape)) if shape[a] != 1), key=lambda a: -strides[a])
    extents = ["rows" if extent == ROWS else str(extent) for extent in shape]

    def reach(among: list[int], rows: int) -> int:
        return sum((sized(shape, rows)[axis] - 1) * strides[axis] for axis in among)

    span = " + ".join([*(f"({extents[a]} - 1) * (Index){strides[a]}" for a in axes), "1"])
    most = reach(axes, body.rows) + 1
    with body.each(most) as number, body.provided(f"{number} < {span}"):
        body.line("float total = 0.0f;")
        with ExitStack() as loops:
            rest = number
            for position, axis in enumerate(axes):
                index, stride = f"i{axis}", strides[axis]
                # What the smaller strides cannot cover, this one must.
                excess = f"{rest} - {reach(axes[position + 1 :], body.rows)}"
                first = f"(max({excess}, (Index)0) + {stride - 1}) / {stride}"
                fits = f"{index} < {extents[axis]} && {index} * {stride} <= {rest}"
                loops.enter_context(
                    body.inside(f"for (Index {index} = {first}; {fits}; {index}++)")
                )
                rest += f" - {index} * {stride}"
            body.line(f"total += {body.element(aside, {axis: f'i{axis}' for axis in axes})};")
        body.store(replace(target, strides=(1,)), {0: number}, "total", adding=True)


def _collect_rows(kernel: Kernel, aside: Access, target: Access, body: Body) -> None:
    """Adds looked-up rows without atomics, by giving each table row to one team of threads.

    A team has a thread for each column. It scans all indices, and adds only its table rows.
    """
    assert target.lookup
    indices, row_stride = target.lookup
    axes = range(len(kernel.shape))
    columns = Space.of(kernel, (axis for axis in axes if target.strides[axis]), target)
    entries = Space.of(kernel, (axis for axis in axes if not target.strides[axis]), indices)
    width = columns.count(body.rows)
    teams = min(ceil_div(target.buffer.size, row_stride), ceil_div(body.parallel_threads, width))
    with body.each(teams * width) as number:
        body.line(f"const unsigned team = {number} / {width};")
        column = body.point(columns, body.let("Index", f"{number} % {width}"))
        with body.inside(f"for (Index k = 0; k < {entries.size}; k++)"):
            point = column | body.point(entries, "k")
            with body.inside(f"if ((unsigned){body.element(indices, point)} % {teams}u == team)"):
                body.store(target, point, body.element(aside, point), adding=True)
