"""Gives each GPU of a machine to one worker."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from epochal.app.settings import CannotStart
from gpu_engine import GpuInfo, find_gpus


@contextmanager
def own_gpu(device: Literal["auto", "cpu", "cuda"]) -> Iterator[GpuInfo | None]:
    """The first GPU that no other worker has. The system frees its lock however we end."""
    gpus = [] if device == "cpu" else find_gpus()
    with ExitStack() as held:
        gpu = next((gpu for gpu in gpus if _take(gpu, held)), None)
        if device == "cuda" and not gpus:
            raise CannotStart("--device cuda needs an NVIDIA GPU, its driver and the `cuda` extra")
        if device == "cuda" and gpu is None:
            raise CannotStart("every GPU of this machine has a worker already")
        yield gpu


def _take(gpu: GpuInfo, held: ExitStack) -> bool:
    path = Path(tempfile.gettempdir()) / f"epochal-gpu-{gpu.bus_id.replace(':', '-')}.lock"
    try:
        held.enter_context(FileLock(path, blocking=False, mode=0o666))  # other users' workers too
    except Timeout, PermissionError:
        return False
    return True
