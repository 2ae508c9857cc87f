"""The kernels made so far, and which of them must wait for which."""

from collections import defaultdict
from collections.abc import Iterable

from gpu_engine.compiler.kernels import Kernel
from gpu_engine.graph.order import Scan, reachable
from gpu_engine.graph.values import Extents


class Dependencies:
    def __init__(self) -> None:
        self.ages: dict[Kernel, int] = {}
        """Each kernel, with its index in creation order."""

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
        """Whether `kernel` can wait for `others` without creating a dependency cycle.

        Seen from outside, a scan's kernels run as one. The search goes forwards from `kernel`,
        which is cheap because a kernel that is still being fused into has few followers.
        """

        def after(later: Kernel) -> set[Kernel]:
            if later.scan in (None, kernel.scan):
                return self._followers[later]
            return self._followers[later] | self._members[later.scan]

        return not others or others.isdisjoint(reachable([kernel], after))
