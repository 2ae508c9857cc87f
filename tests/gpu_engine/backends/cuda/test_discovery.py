"""Each reason for which a GPU is not used is named. The errors are those of the real CuPy."""

import ctypes
import os
import sys
from types import SimpleNamespace

import pytest

from gpu_engine import DeviceUnavailable, discover_gpus, find_gpus, select_backend
from gpu_engine.backends.cuda import discovery
from tests.gpu_engine.backends.cuda.shim.emulator import CUDARuntimeError, EmulatedCupy

INSUFFICIENT_DRIVER = CUDARuntimeError(35, "cudaErrorInsufficientDriver")
# CuPy's first act on import.
MAKES_ITS_CACHE = """
import os
folder = os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache"))
os.makedirs(folder, exist_ok=True)
from tests.gpu_engine.backends.cuda.shim.emulator import EmulatedCupy
cuda = EmulatedCupy().cuda
"""


@pytest.fixture(autouse=True)
def a_process_without_cupy(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path)})
    monkeypatch.setitem(sys.modules, "cupy", None)
    discovery._import_failure.cache_clear()
    yield
    discovery._import_failure.cache_clear()


@pytest.fixture
def cuda():
    sys.modules["cupy"] = EmulatedCupy(gpus=2)
    return sys.modules["cupy"].cuda


@pytest.fixture
def install_cupy(monkeypatch, tmp_path):
    def install(source):
        (tmp_path / "cupy.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        del sys.modules["cupy"]

    return install


def raising(error):
    def call(*_):
        raise error

    return call


def refusal(**options):
    with pytest.raises(DeviceUnavailable) as raised:
        select_backend("cuda", **options)
    return str(raised.value)


def test_without_cupy_the_extras_are_named():
    assert "`cuda` extra, or `cuda12`" in refusal()


def test_a_cupy_that_cannot_be_imported_gives_its_cause_and_leaves_the_cpu(install_cupy):
    install_cupy("raise ImportError('\\n====') from OSError('libcudart.so.13 is missing')")

    assert "libcudart.so.13 is missing" in refusal()
    assert select_backend("auto").name == "cpu"


@pytest.mark.parametrize(
    ("error", "driver", "named"),
    [
        (INSUFFICIENT_DRIVER, 0, ["No NVIDIA driver"]),
        (INSUFFICIENT_DRIVER, 12040, ["CUDA 12.4", "580", "`cuda12`"]),
        (INSUFFICIENT_DRIVER, 11080, ["CUDA 11.8", "580 or newer."]),
        (CUDARuntimeError(100, "cudaErrorNoDevice"), 13000, ["CUDA_VISIBLE_DEVICES='7'"]),
        (CUDARuntimeError(803, "cudaErrorSystemDriverMismatch"), 13000, ["DriverMismatch"]),
    ],
)
def test_a_driver_that_refuses_is_explained(cuda, error, driver, named):
    os.environ["CUDA_VISIBLE_DEVICES"] = "7"
    cuda.runtime.getDeviceCount, cuda.runtime.driverGetVersion = raising(error), lambda: driver

    assert [words for words in named if words not in refusal()] == []


def test_a_missing_compiler_is_found_before_any_job(cuda):
    cuda.nvrtc.getVersion = raising(RuntimeError("CuPy failed to load libnvrtc.so.13"))

    assert "libnvrtc.so.13" in refusal()


def test_an_old_card_is_named_and_the_one_beside_it_is_used(cuda):
    modern = cuda.runtime.getDeviceProperties(1)
    cards = [modern | {"name": b"Tesla V100", "major": 7, "minor": 0}, modern]
    cuda.runtime.getDeviceProperties = cards.__getitem__

    assert [gpu.number for gpu in discover_gpus().gpus] == [1]
    assert "(Tesla V100) has compute capability 7.0" in refusal(gpu=0)


def test_slices_of_one_card_are_told_apart_by_the_drivers_whole_uuid(cuda, monkeypatch):
    card = cuda.runtime.getDeviceProperties(0)
    cuda.runtime.getDeviceProperties = lambda number: card

    def get_device(pointer, number):
        pointer._obj.value = number

    def get_uuid(uuid, device):
        uuid.raw = bytes(15) + bytes([device.value])

    driver = SimpleNamespace(cuDeviceGet=get_device, cuDeviceGetUuid_v2=get_uuid)
    monkeypatch.setattr(ctypes, "CDLL", lambda name: driver)

    assert [gpu.uuid for gpu in find_gpus()] == ["0" * 32, "0" * 31 + "1"]


@pytest.mark.parametrize("is_writable", [True, False])
def test_kernels_are_cached_in_memory_if_the_home_cannot_be_written(
    install_cupy, tmp_path, caplog, is_writable
):
    if not is_writable:
        (tmp_path / ".cupy").touch()  # permissions would not hold root back
    install_cupy(MAKES_ITS_CACHE)

    assert len(find_gpus()) == 1
    assert ("CUPY_CACHE_IN_MEMORY" not in os.environ) == is_writable
    assert ("CUPY_CACHE_DIR" not in caplog.text) == is_writable
