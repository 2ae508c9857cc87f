"""Gives each GPU of a machine to one worker, which keeps none of its memory while idle."""

import gc
import logging
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from epochal.app.settings import CannotStart
from gpu_engine import GpuInfo, discover_gpus
from gpu_engine.backends.cuda.device import open_gpu

log = logging.getLogger(__name__)


@contextmanager
def own_gpu(device: Literal["auto", "cpu", "cuda"]) -> Iterator[GpuInfo | None]:
    """The first GPU that no other worker has. The system frees its lock however we end."""
    if device == "cpu":
        yield None
        return
    gpus, obstacles = discover_gpus()
    with ExitStack() as held:
        gpu = next((gpu for gpu in gpus if _take(gpu, held)), None)
        if gpu is None:
            taken = [f"GPU {each.number} ({each.name}) has a worker already." for each in gpus]
            cause = " ".join(taken + obstacles)
            if device == "cuda":
                raise CannotStart(f"--device cuda needs a GPU. {cause}")
            log.info("no GPU is used. %s", cause)
        yield gpu


def free_memory(gpu: GpuInfo) -> None:
    """Hand back to the driver what CuPy's pool keeps for reuse. Raises `GpuLost`."""
    gc.collect()  # a failed job's memory hangs in the cycles of its traceback
    device = open_gpu(gpu.number)
    with device.in_use():
        device.cupy.get_default_memory_pool().free_all_blocks()


def _take(gpu: GpuInfo, held: ExitStack) -> bool:
    path = Path(tempfile.gettempdir()) / f"epochal-gpu-{gpu.uuid}.lock"
    try:
        held.enter_context(FileLock(path, blocking=False, mode=0o666))  # other users' workers too
    except Timeout, PermissionError:
        return False
    return True
