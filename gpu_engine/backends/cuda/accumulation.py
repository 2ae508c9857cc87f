"""Stores that add several results into one place: overlapping windows, and repeated look-ups.

Atomic additions would come in another order on each run. So the kernel puts its results aside, and
a second launch gives each place to one thread, which collects what belongs there.
"""

from contextlib import ExitStack
from dataclasses import replace

from gpu_engine.backends.cuda.body import Body, Launch, Setting
from gpu_engine.backends.cuda.shapes import BLOCK, Space, workspace
from gpu_engine.compiler.kernels import Kernel, Store
from gpu_engine.compiler.memory import Access, ceil_div
from gpu_engine.graph.values import ROWS, sized


def without_accumulation(kernel: Kernel, setting: Setting) -> tuple[Kernel, list[Launch]]:
    """The kernel with plain stores alone, and the launches that must follow it."""
    results = Space.of_results(kernel)
    stores, collectors = [], []
    for store in kernel.stores:
        if store.accumulate:
            aside = workspace(kernel, results.steps(), results.count(setting.batch_size))
            collect = _collect_rows if store.access.lookup else _collect_windows
            collectors.append(collect(Body(kernel, setting), setting, aside, store.access))
            strides = (*aside.strides[:-1], *[0] * len(kernel.depth))
            store = Store(store.value, replace(aside, strides=strides))
        stores.append(store)
    return replace(kernel, stores=stores), collectors


def _collect_windows(body: Body, setting: Setting, aside: Access, target: Access) -> Launch:
    """A thread for each address. It solves index . strides = address, largest stride first."""
    shape, strides = body.kernel.shape, target.strides
    axes = sorted((a for a in range(len(shape)) if shape[a] != 1), key=lambda a: -strides[a])
    extents = ["rows" if extent == ROWS else str(extent) for extent in shape]

    def reach(among: list[int], rows: int) -> int:
        return sum((sized(shape, rows)[axis] - 1) * strides[axis] for axis in among)

    span = " + ".join([*(f"({extents[a]} - 1) * (Index){strides[a]}" for a in axes), "1"])
    with body.for_each_thread(span):
        body.line("float total = 0.0f;")
        with ExitStack() as loops:
            rest = "number"
            for position, axis in enumerate(axes):
                index, stride = f"i{axis}", strides[axis]
                # What the smaller strides cannot cover, this one must.
                excess = f"{rest} - {reach(axes[position + 1 :], setting.batch_size)}"
                first = f"(max({excess}, (Index)0) + {stride - 1}) / {stride}"
                fits = f"{index} < {extents[axis]} && {index} * {stride} <= {rest}"
                loops.enter_context(
                    body.inside(f"for (Index {index} = {first}; {fits}; {index}++)")
                )
                rest += f" - {index} * {stride}"
            body.line(f"total += {body.element(aside, {axis: f'i{axis}' for axis in axes})};")
        body.store(replace(target, strides=(1,)), {0: "number"}, "total", adding=True)
    return body.launch(lambda rows: ceil_div(reach(axes, rows) + 1, BLOCK))


def _collect_rows(body: Body, setting: Setting, aside: Access, target: Access) -> Launch:
    """Adds looked-up rows without atomics, by giving each table row to one team of threads.

    A team has a thread for each column. It scans all indices, and adds only its table rows.
    """
    assert target.lookup
    kernel, (indices, row_stride) = body.kernel, target.lookup
    axes = range(len(kernel.shape))
    columns = Space.of(kernel, (axis for axis in axes if target.strides[axis]), target)
    entries = Space.of(kernel, (axis for axis in axes if not target.strides[axis]), indices)
    width = columns.count(setting.batch_size)
    teams = min(
        ceil_div(target.buffer.size, row_stride), ceil_div(setting.tuning.busy_threads, width)
    )
    with body.for_each_thread(f"{teams} * (Index){width}"):
        body.line(f"const unsigned team = number / {width};")
        column = body.point(columns, body.let("Index", f"number % {width}"))
        with body.inside(f"for (Index k = 0; k < {entries.size}; k++)"):
            point = column | body.point(entries, "k")
            with body.inside(f"if ((unsigned){body.element(indices, point)} % {teams}u == team)"):
                body.store(target, point, body.element(aside, point), adding=True)
    return body.launch(lambda rows: ceil_div(teams * width, BLOCK))
