"""Kernels with nothing to fold: plain maps, and copies that transpose."""

from collections.abc import Iterator

from gpu_engine.backends.cpu.body import Body, Cursor
from gpu_engine.backends.cpu.ir import Register
from gpu_engine.backends.cpu.nest import Nest, vectors_in
from gpu_engine.compiler.kernels import Kernel
from gpu_engine.graph.values import ROWS


def write_elementwise(body: Body, nest: Nest) -> None:
    last = len(nest.extents) - 1
    if (source_axis := _transposed_axis(body.kernel)) is not None:
        _write_transpose(body, nest, source_axis, last)
        return
    for cursor in each_vector(body, nest):
        body.finish(cursor)


def each_vector(body: Body, nest: Nest, unroll: int = 1) -> Iterator[Cursor]:
    last = len(nest.extents) - 1
    nest.share_out(body.kernel, {last: body.lanes})
    for point in nest.points(range(last), {}):
        for span in nest.exact_spans(last, body.lanes, unroll=unroll):
            yield Cursor.along(last, span, point)


def _transposed_axis(kernel: Kernel) -> int | None:
    """For a plain copy whose source is contiguous along another axis than the last: that axis."""
    (value, _, accumulate), *more = kernel.stores
    source = kernel.loads.get(value)
    if more or accumulate or source is None or source.lookup or ROWS in kernel.shape:
        return None
    return source.strides.index(1) if source.strides[-1] > 1 and 1 in source.strides else None


def _write_transpose(body: Body, nest: Nest, source_axis: int, last: int) -> None:
    """Square blocks: read as vectors along one axis, written as vectors along the other."""
    value, destination, _ = body.kernel.stores[0]
    source, lanes = body.kernel.loads[value], body.lanes
    nest.share_out(body.kernel, {source_axis: lanes, last: lanes})
    for point in nest.points([axis for axis in range(last) if axis != source_axis], {}):
        for down in nest.exact_spans(source_axis, lanes):
            for across in nest.exact_spans(last, lanes):
                block = [
                    body.load(source, Cursor.along(source_axis, down, {**point, last: index}))
                    for index, _ in vectors_in(across, 1)
                ]
                block += [body.constant(0)] * (lanes - len(block))
                for (index, _), line in zip(vectors_in(down, 1), _transposed(block), strict=False):
                    cursor = Cursor.along(last, across, {**point, source_axis: index})
                    body.store(destination, cursor, line)


def _transposed(block: list[Register]) -> list[Register]:
    """Interleaving the two halves of a square block log2(size) times transposes it."""
    size, half = len(block), len(block) // 2
    riffles = [[start + i // 2 + size * (i % 2) for i in range(size)] for start in (0, half)]
    for _ in range(size.bit_length() - 1):
        block = [block[i].shuffle(block[i + half], picks) for i in range(half) for picks in riffles]
    return block
