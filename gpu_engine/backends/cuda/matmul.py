"""Products: by cuBLAS if large and evenly laid out, else in tiles with the rest fused in."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from gpu_engine.backends.cuda.body import Body, Launch, Setting
from gpu_engine.backends.cuda.cublas import Layout
from gpu_engine.backends.cuda.reduction import (
    Parts,
    deliver,
    split,
    write_bounds,
    write_reduction,
    write_second_pass,
)
from gpu_engine.backends.cuda.shapes import BLOCK, Space, workspace
from gpu_engine.compiler.kernels import Kernel
from gpu_engine.compiler.memory import Access, Buffer, ceil_div

_SIDE = 16  # a block is a square of threads, and takes this many terms at a time
_THINNEST = 4
_CUBLAS_LIMIT = 2**31  # its sizes are 32-bit


@dataclass(frozen=True)
class Product:
    """A kernel's core, seen as [down, depth] times [depth, across]."""

    left: Access
    right: Access
    down: Space
    across: Space
    depth: Space

    @classmethod
    def of(cls, kernel: Kernel) -> Self:
        (left, right), axes = kernel.factors, range(len(kernel.shape))
        down = Space.of(kernel, (axis for axis in axes if not right.strides[axis]), left)
        across = Space.of(kernel, (axis for axis in axes if right.strides[axis]), right)
        return cls(left, right, down, across, Space.of_depth(kernel, left))

    def sizes(self, rows: int) -> tuple[int, int, int]:
        return self.down.count(rows), self.across.count(rows), self.depth.count(rows)


class LibraryCall(NamedTuple):
    """A product that cuBLAS writes to `result`, packed."""

    product: Product
    layouts: tuple[Layout, Layout]
    result: Buffer

    @property
    def buffers(self) -> list[Buffer]:
        return [self.product.left.buffer, self.product.right.buffer, self.result]


def write_matmul(kernel: Kernel, setting: Setting) -> list[Launch | LibraryCall]:
    product, rows = Product.of(kernel), setting.batch_size
    down, across, depth = product.sizes(rows)
    if setting.tuning.cublas_from <= down * across * depth:
        left = _layout(product.left, product.down, product.depth, rows)
        right = _layout(product.right, product.depth, product.across, rows)
        # The result's rows are `across` apart, which must not change with a short batch.
        if left and right and product.across.count(1) == across:
            steps = product.down.steps(across) | product.across.steps()
            whole = Parts(workspace(kernel, steps, down * across), 1)
            call = LibraryCall(product, (left, right), whole.access.buffer)
            return [call, *write_second_pass(kernel, setting, whole)]
    if down * across * depth < setting.tuning.tiled_from or min(down, across) < _THINNEST:
        return [*write_reduction(kernel, setting)]
    tiles = _Tiles.fitting(product, setting)
    parts = split(kernel, setting, tiles.parts(setting))
    return [tiles.write(kernel, setting, parts), *write_second_pass(kernel, setting, parts)]


def _layout(factor: Access, down: Space, across: Space, rows: int) -> Layout | None:
    """None unless it is a plain matrix. Overlapping windows and padded sequences are not."""
    if factor.buffer.size >= _CUBLAS_LIMIT:
        return None
    for transposed, lines, within in ((False, down, across), (True, across, down)):
        length = within.count(rows)
        pitch = lines.stride_in(factor) if lines.extents else length
        is_even = lines.is_even_in(factor) and within.is_even_in(factor)
        if is_even and (length == 1 or within.stride_in(factor) == 1) and pitch >= length:
            return Layout(transposed, pitch)
    return None


@dataclass(frozen=True)
class _Tiles:
    """Each thread keeps `high` by `wide` results in registers."""

    product: Product
    high: int
    wide: int

    @classmethod
    def fitting(cls, product: Product, setting: Setting) -> Self:
        """The largest tiles that still give enough threads to fill the GPU."""
        down, across, _ = product.sizes(setting.batch_size)
        for most in (4, 2, 1):
            tiles = cls(product, *(min(most, ceil_div(n, _SIDE)) for n in (down, across)))
            blocks = tiles.count(setting.batch_size) * tiles.parts(setting)
            if blocks * BLOCK >= setting.tuning.busy_threads:
                break
        return tiles

    def count(self, rows: int) -> int:
        down, across, _ = self.product.sizes(rows)
        return ceil_div(down, self.high * _SIDE) * ceil_div(across, self.wide * _SIDE)

    def parts(self, setting: Setting) -> int:
        rows = setting.batch_size
        return setting.tuning.parts(self.count(rows) * BLOCK, self.product.depth.count(rows) // 4)

    def write(self, kernel: Kernel, setting: Setting, parts: Parts | None) -> Launch:
        body, product = Body(kernel, setting), self.product
        height, width, count = self.high * _SIDE, self.wide * _SIDE, parts.number if parts else 1
        write_bounds(body, product.depth, setting.batch_size, count)
        body.line(f"const Index tile = block / {count};")
        body.line(f"const Index columns = ({product.across.size} + {width - 1}) / {width};")
        body.line(f"const Index top = tile / columns * {height}, side = tile % columns * {width};")
        body.line(f"const int y = thread / {_SIDE}, x = thread % {_SIDE};")
        # The spare column avoids bank conflicts when a warp writes along the depth.
        body.line(f"__shared__ float left[{_SIDE}][{height + 1}], right[{_SIDE}][{width + 1}];")
        body.line(f"float totals[{self.high}][{self.wide}] = {{}};")
        with body.inside(f"for (Index start = begin; start < end; start += {_SIDE})"):
            self._fetch(body, "left", product.left, product.down, "top", self.high)
            self._fetch(body, "right", product.right, product.across, "side", self.wide)
            body.line("__syncthreads();")
            with (
                body.unrolled("k", _SIDE),
                body.unrolled("i", self.high),
                body.unrolled("j", self.wide),
            ):
                body.line(f"totals[i][j] += left[k][y + i * {_SIDE}] * right[k][x + j * {_SIDE}];")
            body.line("__syncthreads();")
        with body.unrolled("i", self.high), body.unrolled("j", self.wide):
            body.line(f"const Index m = top + y + i * {_SIDE}, n = side + x + j * {_SIDE};")
            with body.inside(f"if (m < {product.down.size} && n < {product.across.size})"):
                point = body.point(product.down, "m") | body.point(product.across, "n")
                deliver(body, parts, point, "totals[i][j]")
        return body.launch(lambda rows: self.count(rows) * count)

    def _fetch(
        self, body: Body, tile: str, factor: Access, free: Space, corner: str, squares: int
    ) -> None:
        """Copy the block's part of a factor to shared memory, with zeros beyond its edges."""
        depth = self.product.depth
        term, line = ("x", "y") if depth.stride_in(factor) == 1 else ("y", "x")
        with body.unrolled("i", squares):
            body.line(f"const Index n = {corner} + {line} + i * {_SIDE}, k = start + {term};")
            body.line("float value = 0.0f;")
            with body.inside(f"if (n < {free.size} && k < end)"):
                point = body.point(free, "n") | body.point(depth, "k")
                body.line(f"value = {body.element(factor, point)};")
            body.line(f"{tile}[{term}][{line} + i * {_SIDE}] = value;")
