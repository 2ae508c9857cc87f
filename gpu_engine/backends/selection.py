"""Choosing a back end for the hardware at hand."""

import logging
from collections.abc import Callable
from importlib.util import find_spec
from typing import Literal

from gpu_engine.backends.array import ArrayBackend
from gpu_engine.backends.choosing import ChoosingBackend, Placement
from gpu_engine.backends.cores import usable_cores
from gpu_engine.backends.cuda.backend import CudaBackend
from gpu_engine.backends.cuda.device import open_gpu
from gpu_engine.backends.cuda.discovery import find_gpus, why_no_gpu
from gpu_engine.backends.interface import Backend
from gpu_engine.compiler.plan import plan
from gpu_engine.graph.values import Program

logger = logging.getLogger(__name__)

# Estimates: what a few cores do in the time of a launch, and in ten seconds.
_LEAST_STEP_OPERATIONS, _LEAST_RUN_OPERATIONS = 2**20, 2**39


class DeviceUnavailable(RuntimeError):
    pass


def select_backend(
    device: Literal["auto", "cpu", "cuda"],
    threads: int | None = None,
    *,
    gpu: int | None = None,
    tf32: bool = False,
    on_placement: Callable[[Placement], None] = lambda placement: None,
) -> Backend:
    """`gpu` is the number of one that `find_gpus` lists, by default the first."""
    numbers = [] if device == "cpu" else [found.number for found in find_gpus()]
    if gpu is not None:
        numbers = [number for number in numbers if number == gpu]
    if numbers:
        on_cpu = _processor(threads) if device == "auto" else None
        return ChoosingBackend(CudaBackend(open_gpu(numbers[0]), tf32), on_cpu, on_placement)
    if device == "cuda":
        raise DeviceUnavailable(why_no_gpu(gpu))
    on_placement(Placement("cpu"))
    return _processor(threads)


def suits_a_gpu(program: Program, steps: int) -> bool:
    """A guess for those who have no GPU to time it on: whether the steps are large, and many."""
    (routine,) = plan({"step": program}).routines.values()
    operations = routine.operations
    return operations >= _LEAST_STEP_OPERATIONS and operations * steps >= _LEAST_RUN_OPERATIONS


def _processor(threads: int | None) -> Backend:
    if find_spec("llvmlite") is None:
        logger.warning("llvmlite is not installed, so networks run on NumPy, which is far slower")
        return ArrayBackend()
    # Imported here: loading LLVM takes time and memory that the command line does not need.
    from gpu_engine.backends.cpu.backend import CpuBackend

    return CpuBackend(threads or usable_cores())
