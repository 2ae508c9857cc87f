"""Products in square tiles, with the rest of the kernel fused in.

A warp multiplies one tile over a slice of the depth. Its threads load their operands straight from
memory, at any strides, so windows and transposed weights need no copy. The warps that share a tile
meet once, to add up their slices.
"""

from dataclasses import dataclass
from typing import Self

from gpu_engine.backends.cuda.body import Body, GridBody, Piece
from gpu_engine.backends.cuda.formulas import Result
from gpu_engine.backends.cuda.products import Product, Run, load_patch
from gpu_engine.backends.cuda.reduction import (
    RESULTS_AT_ONCE,
    Parts,
    deliver,
    second_pass,
    split,
    write_bounds,
)
from gpu_engine.backends.cuda.shapes import VECTOR, WARP, Setting, power_of_two_within
from gpu_engine.compiler.kernels import Kernel
from gpu_engine.compiler.memory import ceil_div

_SIDE = 32
_TILE = _SIDE * _SIDE
_TERMS = 16  # a warp takes this many at a time

# Thread (y, x) of a warp's 8 by 4 brings lines 4y to 4y + 3 and terms 4x to 4x + 3 of each factor.
# It keeps the totals of the rows from 4y and the columns from 8x on.
PRELUDE = """\
typedef float Patch[4][4];
typedef float Totals[4][8];

__device__ __forceinline__ void multiply_exactly(
    const Patch& left, const Patch& right, Totals& totals, float* room, int y, int x) {
  #pragma unroll
  for (int k = 0; k < 4; k++) {
    float4* line = (float4*)room + (k * 4 + x) * 16 + (y ^ 2 * x);  // x spreads the banks
    line[0] = make_float4(left[0][k], left[1][k], left[2][k], left[3][k]);
    line[8] = make_float4(right[0][k], right[1][k], right[2][k], right[3][k]);
  }
  __syncwarp();
  #pragma unroll 4
  for (int k = 0; k < 16; k++) {
    const float4* line = (const float4*)room + k * 16;
    const int spread = k % 4 * 2;
    const float4 a = line[y ^ spread];
    const float4 b = line[8 + (2 * x ^ spread)], c = line[9 + (2 * x ^ spread)];
    const float down[] = {a.x, a.y, a.z, a.w}, across[] = {b.x, b.y, b.z, b.w, c.x, c.y, c.z, c.w};
    #pragma unroll
    for (int n = 0; n < 32; n++) totals[n / 8][n % 8] += down[n / 8] * across[n % 8];
  }
  __syncwarp();
}

__device__ __forceinline__ void multiply_in_tf32(
    const Patch& left, const Patch& right, Totals& totals, float* room, int y, int x) {
#if __CUDA_ARCH__ >= 800
  unsigned a[4][4], b[4][4];
  #pragma unroll
  for (int n = 0; n < 16; n++) {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(a[n / 4][n % 4]) : "f"(left[n / 4][n % 4]));
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(b[n / 4][n % 4]) : "f"(right[n / 4][n % 4]));
  }
  #pragma unroll
  for (int n = 0; n < 16; n++) {
    const int k = n / 8 * 2, i = n / 4 % 2 * 2, j = n % 4;
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(totals[i][j]), "+f"(totals[i][j + 4]),
          "+f"(totals[i + 1][j]), "+f"(totals[i + 1][j + 4])
        : "r"(a[i][k]), "r"(a[i + 1][k]), "r"(a[i][k + 1]), "r"(a[i + 1][k + 1]),
          "r"(b[j][k]), "r"(b[j][k + 1]));
  }
#else
  multiply_exactly(left, right, totals, room, y, x);
#endif
}

__device__ __forceinline__ void put_aside(const Totals& totals, float* room, int y, int x) {
  #pragma unroll
  for (int n = 0; n < 8; n++) {
    const float* four = totals[n / 2] + n % 2 * 4;
    ((float4*)room)[(4 * y + n / 2) * 8 + 2 * x + n % 2] =
        make_float4(four[0], four[1], four[2], four[3]);
  }
}"""


def tile_passes(kernel: Kernel, setting: Setting) -> list[Piece]:
    tiles = Tiles.fitting(kernel, setting)
    parts = split(kernel, setting, tiles.parts)
    return [tiles.write(parts), *second_pass(kernel, setting, parts)]


@dataclass(frozen=True)
class Tiles:
    kernel: Kernel
    setting: Setting
    product: Product
    count: int
    slices: int
    """How many warps of a block share one tile."""

    @classmethod
    def fitting(cls, kernel: Kernel, setting: Setting) -> Self:
        product, tuning = Product.of(kernel), setting.tuning
        down, across, depth = product.sizes(setting.batch_size)
        count = ceil_div(down, _SIDE) * ceil_div(across, _SIDE)
        wanted = tuning.busy_threads // (count * WARP)
        slices = min(wanted, tuning.threads // WARP, ceil_div(depth, _TERMS))
        return cls(kernel, setting, product, count, power_of_two_within(slices))

    @property
    def parts(self) -> int:
        """Into how many parts the depth is best split among blocks."""
        terms = self.product.depth.count(self.setting.batch_size) // self.slices
        return self.setting.tuning.parts(self.count * self.slices * WARP, terms * 2 // VECTOR)

    def write(self, parts: Parts | None) -> Piece:
        body, product = GridBody(self.setting), self.product
        team, part_count = self.slices * WARP, parts.number if parts else 1
        per_block = body.threads // team
        body.blocks = ceil_div(self.count, per_block) * part_count
        body.shared_floats = body.threads // WARP * _TILE
        columns = ceil_div(product.across.count(body.rows), _SIDE)
        write_bounds(body, product.depth, part_count, _TERMS)
        body.line(
            f"const Index tile = (Index)block / {part_count} * {per_block} + thread / {team};"
        )
        body.line(f"const Index top = tile / {columns} * {_SIDE};")
        body.line(f"const Index side = tile % {columns} * {_SIDE};")
        body.line(f"const int warp = thread / {WARP}, y = thread % {WARP} / 4, x = thread % 4;")
        body.line(f"float* const room = shared + warp * {_TILE};")
        body.line("Totals totals = {};")
        with body.provided(f"top < {product.down.size}"):
            with body.provided("tf32"):
                self._multiply(body, "multiply_in_tf32")
            with body.inside("else"):
                self._multiply(body, "multiply_exactly")
        body.line("put_aside(totals, room, y, x);")
        body.line("__syncthreads();")
        body.line(f"const float* const slices = shared + thread / {team} * {self.slices * _TILE};")
        at_once = min(RESULTS_AT_ONCE, _TILE // team)
        with body.counting("place", f"thread % {team}", _TILE, team * at_once):
            results = [self._result(body, f"place + {i * team}") for i in range(at_once)]
            deliver(body, self.kernel, parts, results)
        return body.piece([self.kernel])

    def _multiply(self, body: Body, function: str) -> None:
        product, start = self.product, f"begin + warp % {self.slices} * {_TERMS}"
        is_ragged = product.depth.has_rows or product.depth.count(1) % _TERMS
        with body.counting("start", start, "end", self.slices * _TERMS):
            terms = Run(product.depth, body.let("Index", f"start + {VECTOR} * x"), VECTOR)
            patches = []
            for factor, space, corner in (
                (product.left, product.down, "top"),
                (product.right, product.across, "side"),
            ):
                lines = Run(space, body.let("Index", f"{corner} + {VECTOR} * y"), VECTOR)
                patch = load_patch(body, factor, lines, terms, "end" if is_ragged else None)
                numbers = ", ".join(number for line in patch for number in line)
                patches.append(body.let("Patch", f"{{{numbers}}}"))
            body.line(f"{function}({', '.join(patches)}, totals, room, y, x);")

    def _result(self, body: Body, place: str) -> Result:
        down, across = self.product.down, self.product.across
        row = body.let("Index", f"top + ({place}) / {_SIDE}")
        column = body.let("Index", f"side + ({place}) % {_SIDE}")
        total = " + ".join(f"slices[{place} + {i * _TILE}]" for i in range(self.slices))
        return Result(
            body.point(down, row) | body.point(across, column),
            body.let("bool", f"{row} < {down.size} && {column} < {across.size}"),
            body.let("float", total),
        )
