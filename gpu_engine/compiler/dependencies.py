"""The kernels made so far, and which of them must wait for which."""

from collections import defaultdict
from collections.abc import Iterable

from gpu_engine.compiler.kernels import Kernel
from gpu_engine.graph.order import Scan, reachable
from gpu_engine.graph.values import Extents


class Dependencies:
    def __init__(self) -> None:
        self.ages: dict[Kernel, int] = {}
        """Each kernel, with its place in the order of making."""

        self._followers: dict[Kernel, set[Kernel]] = defaultdict(set)
        self._members: dict[Scan | None, set[Kernel]] = defaultdict(set)

    def new_kernel(self, shape: Extents, scan: Scan | None) -> Kernel:
        kernel = Kernel(shape, scan)
        self.ages[kernel] = len(self.ages)
        self._members[scan].add(kernel)
        return kernel

    def wait(self, kernel: Kernel, earlier: Iterable[Kernel]) -> None:
        for need in earlier:
            kernel.needs.add(need)
            self._followers[need].add(kernel)

    def can_wait(self, kernel: Kernel, others: set[Kernel]) -> bool:
        """Whether none of the others is this kernel, or itself waits for it.

        From outside, a scan's kernels run as one. The search goes forwards, since the kernels
        that work is added to have few followers yet.
        """

        def after(later: Kernel) -> set[Kernel]:
            if later.scan in (None, kernel.scan):
                return self._followers[later]
            return self._followers[later] | self._members[later.scan]

        return not others or others.isdisjoint(reachable([kernel], after))
