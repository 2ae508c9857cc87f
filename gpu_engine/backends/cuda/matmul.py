"""Which way a product goes: to cuBLAS if large and evenly laid out, else into tiles."""

from dataclasses import replace
from typing import NamedTuple

from gpu_engine.backends.cuda.body import Piece
from gpu_engine.backends.cuda.cublas import Layout
from gpu_engine.backends.cuda.products import Product
from gpu_engine.backends.cuda.reduction import Parts, reduction_passes, second_pass
from gpu_engine.backends.cuda.shapes import Setting, Space, workspace
from gpu_engine.backends.cuda.tiles import Tiles, tile_passes
from gpu_engine.compiler.kernels import Kernel
from gpu_engine.compiler.memory import Access, Buffer
from gpu_engine.graph.values import sized

_THINNEST = 4
_CUBLAS_LIMIT = 2**31  # its sizes are 32-bit


class LibraryCall(NamedTuple):
    """A product that cuBLAS writes to `result`, packed."""

    product: Product
    layouts: tuple[Layout, Layout]
    result: Buffer
    for_short_batches: Piece | None
    """A sequence is one plain matrix only in a full batch: a short one leaves gaps."""

    @property
    def buffers(self) -> list[Buffer]:
        return [self.product.left.buffer, self.product.right.buffer, self.result]


def matmul_passes(kernel: Kernel, setting: Setting) -> list[Piece | LibraryCall]:
    down, across, depth = Product.of(kernel).sizes(setting.batch_size)
    is_large = down * across * depth >= setting.tuning.cublas_from
    if is_large and (passes := _through_cublas(kernel, setting)):
        return passes
    if min(down, across, depth) < _THINNEST:
        return [*reduction_passes(kernel, setting)]
    return [*tile_passes(kernel, setting)]


def _through_cublas(kernel: Kernel, setting: Setting) -> list[Piece | LibraryCall]:
    rows = setting.batch_size
    full = replace(kernel, shape=sized(kernel.shape, rows), depth=sized(kernel.depth, rows))
    for seen in (kernel, full):
        product = Product.of(seen)
        left = _layout(product.left, product.down, product.depth, rows)
        right = _layout(product.right, product.depth, product.across, rows)
        # The result's rows are `across` apart, which must not change with a short batch.
        if left and right and not product.across.has_rows:
            down, across, _ = product.sizes(rows)
            whole = workspace(kernel, product.steps(rows), down * across)
            is_stored_as_is = _only_stores(kernel, whole)
            if is_stored_as_is:
                whole = replace(whole, buffer=kernel.stores[0].access.buffer)
            parts = Parts(whole, 1)
            short = Tiles.fitting(kernel, setting).write(parts) if seen is full else None
            call = LibraryCall(product, (left, right), whole.buffer, short)
            return [call] if is_stored_as_is else [call, *second_pass(kernel, setting, parts)]
    return []


def _only_stores(kernel: Kernel, whole: Access) -> bool:
    """Whether all that the kernel does with its product is to store it, laid out like `whole`."""
    (value, access, _), *others = kernel.stores
    rank = len(kernel.shape)
    is_plain = access == Access(access.buffer, access.strides) and access.buffer.kind == "scratch"
    is_alike = access.strides[:rank] == whole.strides[:rank]
    return not others and value is kernel.core and is_plain and is_alike


def _layout(factor: Access, down: Space, across: Space, rows: int) -> Layout | None:
    """None unless it is a plain matrix. Overlapping windows are not."""
    if factor.buffer.size >= _CUBLAS_LIMIT:
        return None
    for transposed, lines, within in ((False, down, across), (True, across, down)):
        length = within.count(rows)
        pitch = lines.stride_in(factor) if lines.extents else length
        is_even = lines.is_even_in(factor) and within.is_even_in(factor)
        if is_even and (length == 1 or within.stride_in(factor) == 1) and pitch >= length:
            return Layout(transposed, pitch)
    return None
