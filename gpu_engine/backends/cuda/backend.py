"""Compiles programs, owns their memory on the GPU, and launches their steps."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpu_engine.backends.cuda.codegen import ADVANCE, Launch, generate
from gpu_engine.backends.cuda.device import Gpu
from gpu_engine.backends.cuda.matmul import LibraryCall
from gpu_engine.backends.cuda.shapes import Tuning, power_of_two_within
from gpu_engine.backends.interface import empty_outputs, row_count
from gpu_engine.compiler.memory import FLOAT_BYTES, Buffer
from gpu_engine.compiler.plan import plan
from gpu_engine.graph.values import Array, Program

_DATA_SHARE = 0.5  # of the free memory: graphs, cuBLAS and the validation rows need room too
_CALLS_IN_A_GRAPH = 128  # enough that Python starts graphs faster than the GPU runs them
_MOST_RESIDENT_STEPS = 1024  # a GPU that drives a display ends any launch after a few seconds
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
        self.code = generate(self.plan, backend.tuning, self.gpu.shared_bytes)
        self.arena = self.gpu.allocate(max(1, self.code.arena.size) * FLOAT_BYTES)
        shared_bytes = {launch.name: launch.shared_bytes for launch in self.code.launches}
        self.kernels = self.gpu.compile(self.code.source, {ADVANCE: 0} | shared_bytes)
        for buffer in self.plan.lasting:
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
        address: int = self.arena.ptr + self.code.arena.offsets[buffer] * FLOAT_BYTES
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
        self._step = machine.code.steps[program]
        routine, rows = machine.plan.routines[program], row_count(data)
        self._batch_size = routine.batch_size
        self._inputs = {
            buffer.name: np.ascontiguousarray(data[buffer.name], np.float32)
            for buffer in routine.arrays
            if buffer.kind == "input"
        }
        self.outputs = empty_outputs(machine.programs[program], rows)
        self._graphs: dict[int, dict[int, Any]] = {}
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
                full_steps, rest = divmod(len(visit), batch_size)
                self._run_steps(batch_size, full_steps)
                self._run_steps(rest, int(rest > 0))
                for name, array in self.outputs.items():
                    gpu.download(self._memory["output", name].ptr, array[first:last])
                gpu.stream.synchronize()

    def _send(self, rows: Array | slice) -> None:
        for name, array in self._inputs.items():
            self._gpu.upload(self._memory["input", name].ptr, array[rows])

    def _run_steps(self, rows: int, count: int) -> None:
        most = _MOST_RESIDENT_STEPS
        if not self._step.is_resident:
            most = _CALLS_IN_A_GRAPH // len(self._step.full_batch)
        while count:
            steps = power_of_two_within(min(count, most))
            self._replay(rows, steps)
            count -= steps

    def _replay(self, rows: int, steps: int) -> None:
        """A CUDA graph fixes its arguments, so each count of rows and of steps has its own.

        The first steps of each row count run without one, so that cuBLAS starts outside a capture.
        """
        if rows not in self._graphs:
            self._graphs[rows] = {}
            self._enqueue(rows, steps)
            return
        graphs = self._graphs[rows]
        if steps not in graphs:
            graphs[steps] = self._gpu.capture(partial(self._enqueue, rows, steps))
        graphs[steps].launch(self._gpu.stream)

    def _enqueue(self, rows: int, steps: int) -> None:
        calls = self._step.full_batch if rows == self._batch_size else self._step.short_batch
        for ahead in range(1 if self._step.is_resident else steps):
            for work, time in calls:
                if isinstance(work, Launch):
                    self._launch(work, [rows, ahead, steps, time, self._tf32])
                else:
                    self._multiply(work, rows, time)
        arguments = (np.uint64(self._clock.ptr), np.int32(rows), np.int32(steps))
        self._machine.kernels[ADVANCE]((1,), (1,), arguments)

    def _launch(self, launch: Launch, numbers: list[int]) -> None:
        machine = self._machine
        addresses = [machine.arena.ptr, *map(self._address, launch.arrays)]
        # CuPy passes a NumPy scalar by value, at its own width.
        machine.kernels[launch.name](
            (launch.blocks,),
            (machine.backend.tuning.threads,),
            (np.uint64(self._clock.ptr), *map(np.int32, numbers), *map(np.uint64, addresses)),
            shared_mem=launch.shared_bytes,
        )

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
