"""Choosing a back end for the hardware at hand."""

import logging
from importlib import import_module
from importlib.util import find_spec
from typing import Literal

from gpu_engine.backends.array import ArrayBackend
from gpu_engine.backends.cores import usable_cores
from gpu_engine.backends.interface import Backend

logger = logging.getLogger(__name__)


class DeviceUnavailable(RuntimeError):
    pass


def find_gpu() -> str | None:
    """The name of the GPU that CuPy can use. This starts CUDA, so do not fork afterwards."""
    if find_spec("cupy") is None:
        return None
    cupy = import_module("cupy")
    if not cupy.is_available():
        return None
    name: bytes = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"]
    return name.decode()


def select_backend(device: Literal["auto", "cpu", "cuda"], threads: int | None = None) -> Backend:
    if device != "cpu" and find_gpu():
        return ArrayBackend(import_module("cupy"))
    if device == "cuda":
        raise DeviceUnavailable(
            "No GPU was found. It takes an NVIDIA driver and the `cuda` extra of Epochal."
        )
    if find_spec("llvmlite") is None:
        logger.warning("llvmlite is not installed, so training runs on NumPy, which is far slower")
        return ArrayBackend()
    # Imported here: loading LLVM takes time and memory that serving predictions does not need.
    from gpu_engine.backends.cpu.backend import CpuBackend

    return CpuBackend(threads or usable_cores())
