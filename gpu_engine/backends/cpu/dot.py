"""One row times a matrix that lies column by column: a dot product for each output."""

from gpu_engine.backends.cpu.body import Body, Cursor
from gpu_engine.backends.cpu.ir import Register, Variable
from gpu_engine.backends.cpu.nest import Nest, vectors_in
from gpu_engine.compiler.kernels import Kernel
from gpu_engine.graph.values import ROWS

_OUTPUTS, _TERMS = 0, 1  # the kernel's two axes


def is_dot_products(kernel: Kernel) -> bool:
    row, matrix = kernel.factors
    is_vector = len(kernel.shape) == 1 and ROWS not in kernel.shape + kernel.depth
    return is_vector and row.strides == (0, 1) and matrix.strides[_TERMS] == 1


def write_dot_products(body: Body, nest: Nest) -> None:
    row, matrix = body.kernel.factors
    nest.share_out(body.kernel, {_OUTPUTS: body.lanes})
    for outputs in nest.exact_spans(_OUTPUTS, body.lanes):
        sums = [(index, Variable(body.constant(0))) for index, _ in vectors_in(outputs, 1)]
        for terms in nest.exact_spans(_TERMS, body.lanes):
            is_live = body.mask(terms.length)
            factor = body.load(row, Cursor.along(_TERMS, terms, {}))
            for index, total in sums:
                column = body.load(matrix, Cursor.along(_TERMS, terms, {_OUTPUTS: index}))
                added = factor.intrinsic("fmuladd", column, total.get())
                total.set(is_live.select(added, total.get()))
        unused = [body.constant(0)] * (body.lanes - len(sums))
        totals = _add_up_each([total.get() for _, total in sums] + unused)
        body.finish(Cursor.along(_OUTPUTS, outputs, {}), totals)


def _add_up_each(vectors: list[Register]) -> Register:
    """From as many vectors as lanes, one whose lane i is the sum of vector i."""
    evens, odds = (range(first, 2 * len(vectors), 2) for first in (0, 1))
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [a.shuffle(b, evens) + a.shuffle(b, odds) for a, b in pairs]
    return vectors[0]
