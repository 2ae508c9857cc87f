"""One GPU, as CuPy shows it: memory, a stream, modules, graphs and errors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from importlib import import_module
from typing import Any

from gpu_engine.backends.cuda.cublas import WORKSPACE_BYTES, Cublas, CublasError
from gpu_engine.graph.values import Array

_OUT_OF_MEMORY = 2  # as a status of the runtime, and of the driver


class GpuOutOfMemory(MemoryError):
    pass


class GpuLost(Exception):
    """CUDA has failed in a way that lasts until the process ends."""


@cache
def open_gpu(number: int) -> "Gpu":
    find_library = import_module("cuda.pathfinder").load_nvidia_dynamic_lib
    return Gpu(import_module("cupy"), number, lambda: find_library("cublas").abs_path)


class Gpu:
    """Takes nothing from the device until it is used, which must be inside `in_use()`."""

    def __init__(self, cupy: Any, number: int, find_cublas: Callable[[], str]) -> None:
        self.cupy = cupy
        self._runtime = cupy.cuda.runtime
        self._number = number
        self._find_cublas = find_cublas
        self.proven: set[tuple[int, str]] = set()
        """The compiled programs that have passed their check here."""

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Make this the thread's GPU, and recognise out-of-memory and unrecoverable errors."""
        try:
            self._runtime.setDevice(self._number)
            yield
        except self.cupy.cuda.memory.OutOfMemoryError as error:
            raise GpuOutOfMemory(str(error)) from error
        except RuntimeError as error:  # CuPy's runtime and driver errors, and cuBLAS's
            if getattr(error, "status", None) == _OUT_OF_MEMORY or (
                isinstance(error, CublasError) and error.is_out_of_memory
            ):
                raise GpuOutOfMemory(str(error)) from error
            try:
                self._runtime.deviceSynchronize()  # a sticky error comes back from every call
            except RuntimeError as lasting:
                raise GpuLost(str(lasting)) from error
            raise

    @cached_property
    def stream(self) -> Any:
        return self.cupy.cuda.Stream(non_blocking=True)

    @cached_property
    def name(self) -> str:
        return str(self._runtime.getDeviceProperties(self._number)["name"].decode())

    @cached_property
    def shared_bytes(self) -> int:
        """The most shared memory that one block can ask for."""
        return int(self._runtime.getDeviceProperties(self._number)["sharedMemPerBlockOptin"])

    @cached_property
    def cublas(self) -> Cublas:
        self._workspace = self.allocate(WORKSPACE_BYTES)
        return Cublas(self._find_cublas(), self.stream.ptr, self._workspace.ptr)

    def allocate(self, size: int) -> Any:
        """Allocate `size` bytes at the result's `ptr`. They are freed with the result."""
        return self.cupy.cuda.alloc(size)

    def free_bytes(self) -> int:
        self.cupy.get_default_memory_pool().free_all_blocks()
        free: int = self._runtime.memGetInfo()[0]
        return free

    def upload(self, address: int, array: Array) -> None:
        self._copy(address, array.ctypes.data, array, self._runtime.memcpyHostToDevice)

    def download(self, address: int, array: Array) -> None:
        self._copy(array.ctypes.data, address, array, self._runtime.memcpyDeviceToHost)

    def compile(self, source: str, shared_bytes: dict[str, int]) -> dict[str, Any]:
        """The kernels that `shared_bytes` names, each allowed that much shared memory."""
        module = self.cupy.RawModule(code=source)
        kernels = {name: module.get_function(name) for name in shared_bytes}
        for name, kernel in kernels.items():
            kernel.max_dynamic_shared_size_bytes = shared_bytes[name]
        return kernels

    def capture(self, enqueue: Callable[[], None]) -> Any:
        """A graph of what `enqueue` would run. The caller must keep its memory alive."""
        self.stream.begin_capture()
        try:
            enqueue()
        finally:
            graph = self.stream.end_capture()
        return graph

    def _copy(self, to: int, source: int, array: Array, direction: int) -> None:
        """Copy after the stream's queued work, and wait, so the array need not outlive the call."""
        assert array.flags.c_contiguous
        self._runtime.memcpyAsync(to, source, array.nbytes, direction, self.stream.ptr)
        self.stream.synchronize()
