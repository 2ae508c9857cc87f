"""Which GPUs can be used and, where one cannot, why. This starts CUDA: do not fork afterwards."""

import ctypes
import logging
import os
import tempfile
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

logger = logging.getLogger(__name__)

_OLDEST_ARCHITECTURE = (7, 5)  # the oldest that NVRTC 13 compiles for
_FIRST_DRIVER = {12: 525, 13: 580}  # for each major version of CUDA
_NO_DEVICE = 100  # cudaErrorNoDevice
_UUID_BYTES = 16
_EXTRAS = "Epochal's `cuda` extra, or `cuda12` for a driver before 580"


class GpuInfo(NamedTuple):
    number: int
    name: str
    uuid: str
    """In hex. It is the same in every process, and differs between the MIG slices of a card."""


class Discovery(NamedTuple):
    gpus: list[GpuInfo]
    obstacles: list[str]
    """What keeps any GPU from being used, in sentences. Never empty if `gpus` is."""


class _Obstacle(Exception):
    """It rules out every GPU."""


def find_gpus() -> list[GpuInfo]:
    """The GPUs that CuPy can use."""
    return discover_gpus().gpus


def why_no_gpu(number: int | None = None) -> str:
    """Why `find_gpus` lists none, or none with this number."""
    gpus, obstacles = discover_gpus()
    if not gpus:
        return " ".join(["No GPU can be used.", *obstacles])
    usable = ", ".join(str(gpu.number) for gpu in gpus)
    return " ".join([f"GPU {number} is not among those that can be used: {usable}.", *obstacles])


def discover_gpus() -> Discovery:
    try:
        cupy = _import_cupy()
        count = _count_devices(cupy.cuda.runtime)
        _compiler_version(cupy)
    except _Obstacle as obstacle:
        return Discovery([], [str(obstacle)])
    found = Discovery([], [])
    for number in range(count):
        try:
            facts = cupy.cuda.runtime.getDeviceProperties(number)
        except RuntimeError as error:
            found.obstacles.append(f"GPU {number} does not answer ({_gist(error)}).")
            continue
        name, architecture = facts["name"].decode(), (facts["major"], facts["minor"])
        if architecture >= _OLDEST_ARCHITECTURE:
            found.gpus.append(GpuInfo(number, name, _uuid(number, facts).hex()))
        else:
            found.obstacles.append(
                f"GPU {number} ({name}) has compute capability {_dotted(architecture)}, "
                f"and Epochal needs {_dotted(_OLDEST_ARCHITECTURE)} or newer."
            )
    return found


def cuda_versions() -> dict[str, str]:
    """Those of the software between the engine and a GPU, as far as it loads."""
    versions = {}
    with suppress(_Obstacle, RuntimeError, OSError):
        cupy = _import_cupy()
        versions["CuPy"] = cupy.__version__
        versions["CUDA runtime"] = _dotted(_split(cupy.cuda.runtime.runtimeGetVersion()))
        if offered := cupy.cuda.runtime.driverGetVersion():
            versions["driver for CUDA"] = _dotted(_split(offered))
        versions["NVRTC"] = _dotted(_compiler_version(cupy))
    return versions


def _import_cupy() -> Any:
    if find_spec("cupy") is None:
        raise _Obstacle(f"CuPy is not installed. Install {_EXTRAS}.")
    if failure := _import_failure():
        raise _Obstacle(f"CuPy is installed, but cannot be imported ({failure}).")
    return import_module("cupy")


@cache  # a second attempt would only trip over what the first left half imported
def _import_failure() -> str | None:
    _do_without_an_unwritable_cache()
    try:
        import_module("cupy")
    except Exception as error:
        return _gist(error.__cause__ or error)  # CuPy wraps the cause in a page of advice
    return None


def _do_without_an_unwritable_cache() -> None:
    """CuPy makes its cache's folder as it is imported, and writes there with each new kernel."""
    folder = os.getenv("CUPY_CACHE_DIR", "~/.cupy/kernel_cache")
    try:
        path = Path(folder).expanduser()
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except (OSError, RuntimeError) as error:  # the latter if the user has no home at all
        logger.warning(
            "GPU kernels will be compiled anew in each process, as %s cannot be written (%s). "
            "Set CUPY_CACHE_DIR to a folder that can.",
            folder,
            _gist(error),
        )
        # The folder must still exist, but nothing is read from it or written to it.
        os.environ.update(CUPY_CACHE_IN_MEMORY="1", CUPY_CACHE_DIR=os.sep)


def _count_devices(runtime: Any) -> int:
    """Not `cupy.is_available()`, which swallows the cause."""
    try:
        count: int = runtime.getDeviceCount()
    except RuntimeError as error:
        if getattr(error, "status", None) != _NO_DEVICE:
            cause = _unfit_driver(runtime) or f"CUDA does not start ({_gist(error)})."
            raise _Obstacle(cause) from error
        count = 0
    if count:
        return count
    if (visible := os.getenv("CUDA_VISIBLE_DEVICES")) is not None:
        raise _Obstacle(f"The NVIDIA driver shows no GPU, with CUDA_VISIBLE_DEVICES={visible!r}.")
    raise _Obstacle("The NVIDIA driver shows no GPU.")


def _unfit_driver(runtime: Any) -> str | None:
    """CUDA gives the same error for no driver and for an old one."""
    try:
        offered, needed = runtime.driverGetVersion(), _split(runtime.runtimeGetVersion())[0]
    except RuntimeError:
        return None
    if not offered:
        return "No NVIDIA driver was found. A container needs the NVIDIA Container Toolkit too."
    major, minor = _split(offered)
    if major >= needed:
        return None
    remedy = "Upgrade the driver"
    if needed in _FIRST_DRIVER:
        remedy += f" to {_FIRST_DRIVER[needed]} or newer"
    if major == 12:
        remedy += f", or uninstall cupy-cuda{needed}x and install Epochal's `cuda12` extra"
    return (
        f"The NVIDIA driver is too old: it is for CUDA {major}.{minor}, "
        f"and the installed CuPy for CUDA {needed}. {remedy}."
    )


def _compiler_version(cupy: Any) -> tuple[int, ...]:
    """CuPy loads NVRTC at its first kernel, which would be in the middle of a job."""
    try:
        return tuple(cupy.cuda.nvrtc.getVersion())
    except Exception as error:
        cause = f"NVIDIA's compiler NVRTC cannot be loaded ({_gist(error)}). Install {_EXTRAS}."
        raise _Obstacle(cause) from error


def _uuid(number: int, facts: dict[str, Any]) -> bytes:
    """The driver's `_v2` call is the one that is documented to tell MIG slices apart."""
    with suppress(OSError, AttributeError):
        driver = ctypes.CDLL("libcuda.so.1")
        device, uuid = ctypes.c_int(), ctypes.create_string_buffer(_UUID_BYTES)
        failed = driver.cuDeviceGet(ctypes.byref(device), number)
        if not (failed or driver.cuDeviceGetUuid_v2(uuid, device)):
            return uuid.raw
    # CuPy reads its copy as a C string, which ends at a zero byte or runs on past the end.
    return bytes(facts["uuid"][:_UUID_BYTES])


def _split(version: int) -> tuple[int, int]:
    """CUDA writes 12.4 as 12040."""
    return divmod(version // 10, 100)


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def _gist(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
