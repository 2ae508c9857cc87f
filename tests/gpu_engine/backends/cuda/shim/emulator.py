"""As much of CuPy as the engine uses, for a GPU that is emulated on the processor.

It is stricter than the real thing. New memory is full of NaN and fenced on both sides. Work on a
stream waits until the stream is synchronized, and then runs twice, with all blocks and threads in
opposite orders: any difference is a race. It knows nothing of caches, speed or TF32.
"""

import ctypes
import sys
import weakref
from ctypes import c_int, c_void_p
from functools import partial
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np

from gpu_engine.backends.cuda.device import Gpu
from tests.gpu_engine.backends.cuda.shim import native

FENCE = 4096
NAN_BYTE = 0xFF
TO_DEVICE, TO_HOST = 1, 2
INVALID_VALUE = 7
SHARED_BYTES = 227 * 1024
GemmHook = ctypes.CFUNCTYPE(c_int, c_void_p, *[c_int] * 5, *[c_void_p, c_int] * 3, c_int)


class Race(AssertionError):
    pass


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class Memory:
    def __init__(self, size):
        self.size = size
        self.bytes = np.full(size + 2 * FENCE, NAN_BYTE, np.uint8)
        self.ptr = self.bytes.ctypes.data + FENCE

    def is_fenced(self):
        return (self.bytes[:FENCE] == NAN_BYTE).all() and (self.bytes[-FENCE:] == NAN_BYTE).all()


class Stream:
    def __init__(self, cupy, *, non_blocking):
        self.ptr = id(self)
        self.cupy = cupy
        self._waiting, self._captured = [], None
        STREAMS[self.ptr] = self

    def __enter__(self):
        self.cupy.current = self

    def __exit__(self, *_):
        self.cupy.current = None

    def enqueue(self, work):
        """Each piece is a function of the direction, and the memory that it may touch."""
        (self._waiting if self._captured is None else self._captured).extend(work)

    def begin_capture(self):
        self._captured = []

    def end_capture(self):
        work, self._captured = self._captured, None

        def launch(stream):
            self.cupy.replays += 1
            stream.enqueue(work)

        return SimpleNamespace(launch=launch)

    def synchronize(self):
        assert self._captured is None, "a capture cannot wait"
        work, self._waiting = self._waiting, []
        self.cupy.raise_fault()
        touched = {memory for _, memories in work for memory in memories}
        other = {memory: memory.bytes.copy() for memory in touched}
        for run, _ in work:
            run(False)
        for memory, before in other.items():
            other[memory], memory.bytes[:] = memory.bytes.copy(), before
        for run, _ in work:
            run(True)
        assert all(memory.is_fenced() for memory in touched), "a write outside an allocation"
        if not all(np.array_equal(memory.bytes, other[memory]) for memory in touched):
            raise Race("the results depend on the order of the threads")


STREAMS = weakref.WeakValueDictionary()


class Function:
    max_dynamic_shared_size_bytes = 48 * 1024

    def __init__(self, cupy, kernel):
        self._launch = partial(cupy.launch, kernel)

    def __call__(self, grid, block, arguments, shared_mem=0):
        assert shared_mem <= self.max_dynamic_shared_size_bytes <= SHARED_BYTES
        self._launch(grid, block, arguments, shared_mem)


class EmulatedCupy:
    """Stands in for the module. `edit` changes each source before it is compiled."""

    __spec__ = ModuleSpec("cupy", None)

    def __init__(self, *, memory=2**32, gpus=1, edit=lambda source: source):
        self.memory, self.edit = memory, edit
        self.current = None
        self.has_failed = lambda: False
        self.replays, self.precisions, self.uploaded = 0, [], 0
        self._allocations = weakref.WeakSet()
        facts = {"name": b"Emulated GPU", "major": 9, "minor": 0}
        facts["sharedMemPerBlockOptin"] = SHARED_BYTES
        self.cuda = SimpleNamespace(
            alloc=self._allocate,
            Stream=partial(Stream, self),
            memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
            compiler=SimpleNamespace(CompileException=native.CompileException),
            nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
            runtime=SimpleNamespace(
                getDeviceCount=lambda: gpus,
                getDeviceProperties=lambda number: facts | {"uuid": bytes([number + 1] * 16)},
                driverGetVersion=lambda: 13000,
                runtimeGetVersion=lambda: 13000,
                setDevice=lambda number: None,
                deviceSynchronize=self.raise_fault,
                memGetInfo=lambda: (self._free(), self.memory),
                memcpyAsync=self._copy,
                memcpyHostToDevice=TO_DEVICE,
                memcpyDeviceToHost=TO_HOST,
            ),
        )

    def __getattr__(self, name):
        """Its arrays are NumPy's."""
        return getattr(np, {"asnumpy": "asarray"}.get(name, name))

    def gpu(self):
        return Gpu(self, 0, _cublas_path)

    def install(self):
        """Be this process's CuPy."""
        found = SimpleNamespace(
            load_nvidia_dynamic_lib=lambda _: SimpleNamespace(abs_path=_cublas_path())
        )
        sys.modules.update({"cupy": self, "cuda.pathfinder": found})

    def get_default_memory_pool(self):
        return SimpleNamespace(free_all_blocks=lambda: None)

    def RawModule(self, *, code):  # noqa: N802
        kernels = native.kernels_in(self.edit(code))
        return SimpleNamespace(get_function=lambda name: Function(self, kernels[name]))

    def raise_fault(self):
        if self.has_failed():
            raise CUDARuntimeError(700, "cudaErrorIllegalAddress")

    def holding(self, address, size=1):
        [memory] = [m for m in self._allocations if m.ptr <= address <= m.ptr + m.size - size]
        return memory

    def _free(self):
        return self.memory - sum(memory.size for memory in self._allocations)

    def _allocate(self, size):
        if size > self._free():
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        memory = Memory(size)
        self._allocations.add(memory)
        return memory

    def _copy(self, to, source, size, direction, stream):
        STREAMS[stream].synchronize()
        self.holding({TO_DEVICE: to, TO_HOST: source}[direction], size)
        self.uploaded += size * (direction == TO_DEVICE)
        ctypes.memmove(to, source, size)

    def launch(self, kernel, grid, block, arguments, shared_bytes):
        if any(isinstance(a, np.uint64) and a == 0 for a in arguments):
            self.has_failed = lambda: True
            return
        memories = {self.holding(int(a)) for a in arguments if isinstance(a, np.uint64)}
        self.current.enqueue([(kernel.bound(grid, block, arguments, shared_bytes), memories)])


@GemmHook
def _gemm(stream, transa, transb, m, n, k, a, lda, b, ldb, c, ldc, precision):
    """C[m, n] = op(A)[m, k] op(B)[k, n], all column-major, as the cuBLAS manual defines it."""
    cupy, matrices, memories = STREAMS[stream].cupy, [], set()
    for address, pitch, shape, flip in (
        (a, lda, (m, k), transa),
        (b, ldb, (k, n), transb),
        (c, ldc, (m, n), 0),
    ):
        rows, columns = shape[::-1] if flip else shape
        if min(shape) < 1 or pitch < rows:
            return INVALID_VALUE
        memory = cupy.holding(address, 4 * (pitch * (columns - 1) + rows))
        start = address - memory.ptr + FENCE
        stored = np.ndarray((rows, columns), np.float32, memory.bytes, start, (4, 4 * pitch))
        matrices.append(stored.T if flip else stored)
        memories.add(memory)

    @np.errstate(all="ignore")
    def run(backwards):
        matrices[2][...] = matrices[0] @ matrices[1]

    cupy.precisions.append(precision)
    STREAMS[stream].enqueue([(run, memories)])
    return 0


def _cublas_path():
    c_void_p.in_dll(native.runtime(), "on_gemm").value = ctypes.cast(_gemm, c_void_p).value
    return native.runtime()._name
