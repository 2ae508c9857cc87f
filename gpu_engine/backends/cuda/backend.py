"""Compiles programs, owns their memory on the GPU, and launches their steps."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpu_engine.backends.cuda.body import Launch
from gpu_engine.backends.cuda.codegen import ADVANCE, generate
from gpu_engine.backends.cuda.device import Gpu
from gpu_engine.backends.cuda.matmul import LibraryCall
from gpu_engine.backends.cuda.shapes import BLOCK, Tuning
from gpu_engine.backends.interface import empty_outputs, row_count
from gpu_engine.compiler.memory import FLOAT_BYTES, Buffer
from gpu_engine.compiler.plan import plan
from gpu_engine.graph.values import Array, Program

_DATA_SHARE = 0.5  # of the free memory: graphs, cuBLAS and the validation rows need room too
_INDEX_BYTES = 8
_CLOCK_BYTES = 3 * _INDEX_BYTES


@dataclass(frozen=True)
class CudaBackend:
    """The generated kernels as they are. `select_backend` gives them with their self-check."""

    gpu: Gpu
    tf32: bool = False
    tuning: Tuning = field(default_factory=Tuning)
    name: str = "cuda"

    def load(
        self, programs: Mapping[str, Program], state: Mapping[str, Array], seed: int
    ) -> "CudaMachine":
        with self.gpu.in_use():
            return CudaMachine(self, programs, state, seed)


class CudaMachine:
    def __init__(
        self,
        backend: CudaBackend,
        programs: Mapping[str, Program],
        state: Mapping[str, Array],
        seed: int,
    ) -> None:
        self.backend, self.gpu = backend, backend.gpu
        self.programs = programs
        self.seed = seed
        self.plan = plan(programs)
        self.code = generate(self.plan, backend.tuning)
        self.arena = self.gpu.allocate(self.code.size * FLOAT_BYTES)
        self.kernels = self.gpu.compile(self.code.source, [ADVANCE, *self.code.names.values()])
        for buffer in self.plan.arena.offsets:
            if buffer.contents is not None:
                self.gpu.upload(self.address(buffer), np.ascontiguousarray(buffer.contents))
        self._untouched = {name: state[name] for name in state.keys() - self.plan.states.keys()}
        self.write_state(state)

    def bind(self, program: str, data: Mapping[str, Array]) -> "CudaRunner":
        return CudaRunner(self, program, data, tf32=self.backend.tf32)

    def read_state(self) -> dict[str, Array]:
        state = {name: np.array(tensor, np.float32) for name, tensor in self._untouched.items()}
        with self.gpu.in_use():
            for name, (_, access) in self.plan.states.items():
                padded, tensor = self._laid_out(name)
                self.gpu.download(self.address(access.buffer), padded)
                state[name] = tensor.copy()
        return state

    def write_state(self, state: Mapping[str, Array]) -> None:
        with self.gpu.in_use():
            for name, (_, access) in self.plan.states.items():
                padded, tensor = self._laid_out(name)
                tensor[...] = state[name]
                self.gpu.upload(self.address(access.buffer), padded)

    def address(self, buffer: Buffer) -> int:
        address: int = self.arena.ptr + self.code.offsets[buffer] * FLOAT_BYTES
        return address

    def _laid_out(self, name: str) -> tuple[Array, Array]:
        """A state's buffer on the host, and the tensor within it."""
        shape, access = self.plan.states[name]
        padded = np.zeros(access.buffer.size, np.float32)
        return padded, as_strided(padded, shape, [s * FLOAT_BYTES for s in access.strides])


class CudaRunner:
    """Keeps the data on the GPU if it fits. If not, each run uploads its rows in parts."""

    def __init__(
        self, machine: CudaMachine, program: str, data: Mapping[str, Array], *, tf32: bool
    ) -> None:
        self._machine, self._gpu, self._tf32 = machine, machine.gpu, tf32
        self._calls = machine.code.steps[program]
        routine, rows = machine.plan.routines[program], row_count(data)
        self._batch_size = routine.batch_size
        self._inputs = {
            buffer.name: np.ascontiguousarray(data[buffer.name], np.float32)
            for buffer in routine.arrays
            if buffer.kind == "input"
        }
        self.outputs = empty_outputs(machine.programs[program], rows)
        self._graphs: dict[int, Any] = {}
        row_bytes = {(b.kind, b.name): b.size * FLOAT_BYTES for b in routine.arrays}
        row_bytes["order", ""] = _INDEX_BYTES
        with self._gpu.in_use():
            fitting = int(self._gpu.free_bytes() * _DATA_SHARE) // sum(row_bytes.values())
            self._part_rows = max(1, fitting // self._batch_size) * self._batch_size
            self._is_resident = rows <= self._part_rows
            held = min(rows, self._part_rows)
            self._memory = {key: self._gpu.allocate(held * n) for key, n in row_bytes.items()}
            self._clock = self._gpu.allocate(_CLOCK_BYTES)
            if self._is_resident and rows:
                self._send(slice(None))

    def run(self, order: Array, start: int, stop: int, step: int) -> None:
        gpu, batch_size = self._gpu, self._batch_size
        with gpu.in_use(), gpu.stream:
            for first in range(start, stop, self._part_rows):
                last = min(first + self._part_rows, stop)
                visit = order[first:last]
                if not self._is_resident:
                    self._send(visit)
                    visit = np.arange(len(visit))
                gpu.upload(self._memory["order", ""].ptr, np.ascontiguousarray(visit, np.int64))
                clock = [0, step + (first - start) // batch_size, self._machine.seed % 2**32]
                gpu.upload(self._clock.ptr, np.array(clock, np.int64))
                for done in range(0, len(visit), batch_size):
                    self._step(min(batch_size, len(visit) - done))
                for name, array in self.outputs.items():
                    gpu.download(self._memory["output", name].ptr, array[first:last])
                gpu.stream.synchronize()

    def _send(self, rows: Array | slice) -> None:
        for name, array in self._inputs.items():
            self._gpu.upload(self._memory["input", name].ptr, array[rows])

    def _step(self, rows: int) -> None:
        """Run one step. A CUDA graph fixes its launch sizes, so each row count has its own graph.

        The first such step runs without a graph, so that cuBLAS initializes outside a capture.
        """
        if rows not in self._graphs:
            self._graphs[rows] = None
            self._enqueue(rows)
            return
        if self._graphs[rows] is None:
            self._graphs[rows] = self._gpu.capture(partial(self._enqueue, rows))
        self._graphs[rows].launch(self._gpu.stream)

    def _enqueue(self, rows: int) -> None:
        for work, time in self._calls:
            if isinstance(work, Launch):
                self._launch(work, rows, time)
            else:
                self._multiply(work, rows, time)
        self._machine.kernels[ADVANCE]((1,), (1,), (np.uint64(self._clock.ptr), np.int32(rows)))

    def _launch(self, launch: Launch, rows: int, time: int) -> None:
        kernel = self._machine.kernels[self._machine.code.names[launch.text]]
        # CuPy passes a NumPy scalar by value, at its own width.
        pointers = [np.uint64(self._address(buffer)) for buffer in launch.buffers]
        arguments = (np.uint64(self._clock.ptr), np.int32(rows), np.int32(time), *pointers)
        kernel((launch.blocks(rows),), (BLOCK,), arguments)

    def _multiply(self, call: LibraryCall, rows: int, time: int) -> None:
        addresses = [
            self._address(factor.buffer) + (factor.offset + time * factor.time_stride) * FLOAT_BYTES
            for factor in (call.product.left, call.product.right)
        ]
        addresses.append(self._address(call.result))
        self._gpu.cublas.multiply(call.product.sizes(rows), call.layouts, addresses, self._tf32)

    def _address(self, buffer: Buffer) -> int:
        allocation = self._memory.get((buffer.kind, buffer.name))
        return self._machine.address(buffer) if allocation is None else int(allocation.ptr)
