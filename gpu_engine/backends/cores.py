"""How many cores this process may really use."""

import math
import os
from pathlib import Path

_QUOTA = Path("/sys/fs/cgroup/cpu.max")  # "<quota or max> <period>", where a container sets one


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    quota, period = _QUOTA.read_text().split() if _QUOTA.exists() else ("max", "1")
    if quota != "max":
        cores = min(cores, math.floor(int(quota) / int(period)))
    return max(1, cores)
