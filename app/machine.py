"""How much memory this machine, or its container, allows."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_SHARE_OF_MACHINE = 0.8  # the rest is for the system and other programs


def usable_memory(*, root: Path = Path("/")) -> int:
    """The tightest limit of this process's control groups, or else most of the machine's memory."""
    return min([int(_SHARE_OF_MACHINE * psutil.virtual_memory().total), *_cgroup_limits(root)])


def _cgroup_limits(root: Path) -> Iterator[int]:
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, name = "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):  # version 1
            mount, name = "sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        # A parent's limit binds too, and a container may see its own group as the topmost.
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            with suppress(OSError, ValueError):  # no such file, or "max"
                yield int((root / mount / folder / name).read_text())
