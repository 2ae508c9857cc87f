"""Which GPUs can be used."""

from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

_OLDEST_ARCHITECTURE = (7, 5)  # the oldest that NVRTC 13 compiles for


class GpuInfo(NamedTuple):
    number: int
    name: str
    bus_id: str
    """The same in every process, whatever CUDA_VISIBLE_DEVICES says."""


def find_gpus() -> list[GpuInfo]:
    """The GPUs that CuPy can use. This starts CUDA, so do not fork afterwards."""
    if find_spec("cupy") is None:
        return []
    cupy = import_module("cupy")
    if not cupy.is_available():
        return []
    runtime, found = cupy.cuda.runtime, []
    for number in range(runtime.getDeviceCount()):
        facts = runtime.getDeviceProperties(number)
        if (facts["major"], facts["minor"]) >= _OLDEST_ARCHITECTURE:
            found.append(GpuInfo(number, facts["name"].decode(), runtime.deviceGetPCIBusId(number)))
    return found
