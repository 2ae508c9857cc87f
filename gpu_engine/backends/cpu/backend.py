"""Owns the arena of compiled programs, and calls the generated code."""

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpu_engine.backends.cpu import jit
from gpu_engine.backends.cpu.build import build
from gpu_engine.backends.cpu.codegen import Entry, entry_name
from gpu_engine.backends.cpu.target import Target
from gpu_engine.backends.cpu.thread_local_arena import MOST_COPIED_FLOATS
from gpu_engine.backends.cpu.thread_pool import ThreadPool
from gpu_engine.backends.interface import empty_outputs, row_count
from gpu_engine.compiler.memory import FLOAT_BYTES, LINE
from gpu_engine.graph.values import Array, Program


@dataclass(frozen=True)
class CpuBackend:
    threads: int = 1
    """The most threads to use. Results do not depend on it."""

    target: Target = field(default_factory=jit.host)
    name: str = "cpu"

    def load(
        self, programs: Mapping[str, Program], state: Mapping[str, Array], seed: int
    ) -> "CpuMachine":
        return CpuMachine(self, programs, state, seed)


class CpuMachine:
    def __init__(
        self,
        backend: CpuBackend,
        programs: Mapping[str, Program],
        state: Mapping[str, Array],
        seed: int,
    ) -> None:
        self.programs = programs
        self.seed = seed
        self.plan, self.thread_counts, self.library = build(
            programs, backend.target, backend.threads
        )
        self.arena = _aligned_zeros(self.plan.arena.size)
        threads, size = max(self.thread_counts.values()), self.plan.arena.size
        has_copies = threads > 1 and threads * size <= MOST_COPIED_FLOATS
        self.local_arenas = [
            _aligned_zeros(size) if has_copies else self.arena for _ in range(threads)
        ]
        offsets = self.plan.arena.offsets
        for buffer, offset in offsets.items():
            if buffer.contents is not None:
                self.arena[offset : offset + buffer.size] = buffer.contents.ravel()
        self._state = dict(state)  # what no program touches stays as it was given
        for name, (shape, access) in self.plan.states.items():
            strides = [stride * FLOAT_BYTES for stride in access.strides]
            self._state[name] = as_strided(self.arena[offsets[access.buffer] :], shape, strides)
            self._state[name][...] = state[name]

    def bind(self, program: str, data: Mapping[str, Array]) -> "CpuRunner":
        return CpuRunner(self, program, data)

    def read_state(self) -> dict[str, Array]:
        return {
            name: np.array(tensor, np.float32, order="C") for name, tensor in self._state.items()
        }


class CpuRunner:
    def __init__(self, machine: CpuMachine, program: str, data: Mapping[str, Array]) -> None:
        self.outputs = empty_outputs(machine.programs[program], row_count(data))
        self._machine = machine
        self._pool = ThreadPool(machine.thread_counts[program])
        # The generated code holds raw addresses, so these arrays and the machine must stay alive.
        self._arrays = [
            self.outputs[buffer.name]
            if buffer.kind == "output"
            else np.ascontiguousarray(data[buffer.name], np.float32)
            for buffer in machine.plan.routines[program].arrays
        ]
        addresses = (ctypes.c_void_p * len(self._arrays))(*(a.ctypes.data for a in self._arrays))
        address = machine.library.address(entry_name(list(machine.programs).index(program)))
        self._entry = partial(Entry(address), machine.arena.ctypes.data, addresses)
        self._local_arenas = [arena.ctypes.data for arena in machine.local_arenas]

    def run(self, order: Array, start: int, stop: int, step: int) -> None:
        order = np.ascontiguousarray(order, np.int64)
        pool, seed = self._pool, self._machine.seed
        work = partial(self._entry, order.ctypes.data, pool.arrivals, start, stop, step, seed)
        arenas = self._local_arenas
        pool.run(lambda threads, thread: work(threads, thread, arenas[thread]), stop - start)


def _aligned_zeros(size: int) -> Array:
    block = np.zeros(size + LINE, np.float32)
    skip = -block.ctypes.data // FLOAT_BYTES % LINE
    return block[skip : skip + size]
