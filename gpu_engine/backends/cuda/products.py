"""A product seen as two matrices, and how a thread loads a few lines and terms of one."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from gpu_engine.backends.cuda.body import Body
from gpu_engine.backends.cuda.shapes import VECTOR, Space
from gpu_engine.compiler.kernels import Kernel
from gpu_engine.compiler.memory import Access


@dataclass(frozen=True)
class Product:
    """A kernel's core, as [down, depth] times [depth, across]. Results lie side by side across."""

    left: Access
    right: Access
    down: Space
    across: Space
    depth: Space

    @classmethod
    def of(cls, kernel: Kernel) -> Self:
        (left, right), axes = kernel.factors, range(len(kernel.shape))
        results = Space.of_results(kernel)
        if results.stride_in(left) and not results.stride_in(right):
            left, right = right, left
        down = Space.of(kernel, (axis for axis in axes if not right.strides[axis]), left)
        across = Space.of(kernel, (axis for axis in axes if right.strides[axis]), right)
        return cls(left, right, down, across, Space.of_depth(kernel, left))

    def steps(self, rows: int) -> dict[int, int]:
        """The stride of each axis in the result, packed as a matrix."""
        return self.down.steps(self.across.count(rows)) | self.across.steps()

    def sizes(self, rows: int) -> tuple[int, int, int]:
        return self.down.count(rows), self.across.count(rows), self.depth.count(rows)


class Run(NamedTuple):
    """`length` consecutive numbers of a space, from the multiple of `length` that `first` holds."""

    space: Space
    first: str
    length: int

    def is_vector_in(self, access: Access) -> bool:
        return self.length == VECTOR and self.space.has_vectors_in(access)


def load_patch(
    body: Body, factor: Access, lines: Run, terms: Run, end: str | None
) -> list[list[str]]:
    """The factor's numbers, by line and term. Terms from `end` on are zero.

    A line past the edge repeats the last one: its results are never stored.
    """
    along_terms = terms.is_vector_in(factor)
    along_lines = not along_terms and lines.is_vector_in(factor)
    line_step, term_step = (VECTOR if wide else 1 for wide in (along_lines, along_terms))
    last_line = f"(Index){lines.space.size} - {line_step}"
    line_points = {
        i: body.point(lines.space, body.let("Index", f"min({lines.first} + {i}, {last_line})"))
        for i in range(0, lines.length, line_step)
    }
    patch = [[""] * terms.length for _ in range(lines.length)]
    for j in range(0, terms.length, term_step):
        term_point = body.point(terms.space, f"{terms.first} + {j}")
        condition = end and f"{terms.first} + {j} < {end}"
        for i, line_point in line_points.items():
            element = body.element(factor, line_point | term_point)
            if not (along_terms or along_lines):
                patch[i][j] = _load(body, "float", element, condition)
                continue
            vector = _load(body, "float4", f"*(const float4*)&{element}", condition)
            for k, component in enumerate("xyzw"):
                patch[i + k * along_lines][j + k * along_terms] = f"{vector}.{component}"
    return patch


def _load(body: Body, kind: str, element: str, condition: str | None) -> str:
    return body.let(kind, f"{condition} ? {element} : {kind}()" if condition else element)
