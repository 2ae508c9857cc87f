"""Chooses where and how a program runs, by timing the candidates on the run's own rows."""

import hashlib
import logging
import math
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from gpu_engine.backends.cuda.backend import CudaBackend, CudaMachine
from gpu_engine.backends.cuda.checking import CheckedBackend, find_fault
from gpu_engine.backends.cuda.codegen import generate
from gpu_engine.backends.cuda.device import GpuOutOfMemory
from gpu_engine.backends.cuda.shapes import Tuning
from gpu_engine.backends.interface import Backend, Machine, Runner, row_count
from gpu_engine.compiler.plan import plan
from gpu_engine.graph.fingerprint import fingerprint
from gpu_engine.graph.values import Array, Program
from gpu_engine.lowering.descent import RUN_STEPS

logger = logging.getLogger(__name__)

CHOICE = "run:choice"
"""It travels with the state, so a run that resumes from a checkpoint adds in the same order."""

# Checkpoints hold these numbers, so a number keeps its meaning.
ON_CPU, USUAL_SCHEDULE = 0, 1
SCHEDULES = {
    USUAL_SCHEDULE: Tuning(),
    2: Tuning(resident_until=0, threads=256),
    3: Tuning(resident_until=0, chained_until=2**18, looped_until=2**21),
    4: Tuning(resident_until=0, looped_until=2**16, cublas_from=2**24),
}

_WORTH_COMPILING_SECONDS = 10.0  # a run that ends sooner gains less than other candidates cost
_COMPILES_IN_A_RUN = 4  # nor is another tried unless the run lasts so many times a compile
_BEYOND_A_CPU = 2**30  # operations in a step: timing it on the CPU would only waste seconds
_CLEAR_GAIN = 0.95  # so that noise alone seldom changes the choice
_TIMED_SECONDS = 0.005
_MOST_TIMED_STEPS = 256
_REPEATS = 3

Tensors = Mapping[str, Array]


class Placement(NamedTuple):
    """Where programs run, and the warning if a GPU could not run them as generated kernels."""

    device: Literal["cpu", "cuda"]
    warning: str | None = None


@dataclass(frozen=True)
class ChoosingBackend:
    on_gpu: CudaBackend
    on_cpu: Backend | None
    """None if the GPU must be used."""

    on_placement: Callable[[Placement], None]
    clock: Callable[[], float] = time.perf_counter
    name: str = "cuda"

    def load(self, programs: Mapping[str, Program], state: Tensors, seed: int) -> Machine:
        return _UndecidedMachine(self, programs, state, seed)

    def candidates(self) -> dict[int, Backend]:
        schedules = {n: replace(self.on_gpu, tuning=tuning) for n, tuning in SCHEDULES.items()}
        return {**({ON_CPU: self.on_cpu} if self.on_cpu else {}), **schedules}


class _UndecidedMachine:
    """The first program to be bound decides: it is the training step, or the only program."""

    def __init__(
        self, backend: ChoosingBackend, programs: Mapping[str, Program], state: Tensors, seed: int
    ) -> None:
        self._backend, self._programs, self._state, self._seed = backend, programs, state, seed
        self._candidates = backend.candidates()
        self._machine: Machine | None = None

    def bind(self, program: str, data: Tensors) -> Runner:
        if self._machine is None:
            choice = int(self._state.get(CHOICE, -1))
            if choice not in self._candidates:
                choice = self._remembered_or_measured(program, data)
            self._machine = self._load(choice)
        return self._machine.bind(program, data)

    def read_state(self) -> dict[str, Array]:
        if self._machine:
            return self._machine.read_state()
        return {name: np.array(tensor, np.float32) for name, tensor in self._state.items()}

    def _load(self, choice: int) -> Machine:
        chosen, on_placement = self._candidates[choice], self._backend.on_placement
        on_placement(Placement("cpu" if choice == ON_CPU else "cuda"))
        if isinstance(chosen, CudaBackend):
            chosen = CheckedBackend(chosen, lambda why: on_placement(Placement("cuda", why)))
        return chosen.load(self._programs, {**self._state, CHOICE: np.array(choice)}, self._seed)

    def _remembered_or_measured(self, program: str, data: Tensors) -> int:
        on_gpu, batch_size = self._backend.on_gpu, self._programs[program].batch_size
        steps = int(self._state.get(RUN_STEPS, math.ceil(row_count(data) / batch_size)))
        setting = on_gpu.gpu.name, on_gpu.tf32, self._backend.on_cpu, SCHEDULES, steps.bit_length()
        key = hashlib.sha256(fingerprint(self._programs) + repr(setting).encode()).hexdigest()
        record = _cache_folder() / f"{key}.choice"
        with suppress(OSError, ValueError):
            if (choice := int(record.read_text())) in self._candidates:
                return choice
        choice, is_conclusive = self._fastest(program, data, steps)
        with suppress(OSError):  # it is then measured again next time
            if is_conclusive:
                record.parent.mkdir(parents=True, exist_ok=True)
                record.write_text(str(choice))
        return choice

    def _fastest(self, program: str, data: Tensors, steps: int) -> tuple[int, bool]:
        """The fastest sound candidate, and whether all that were tried could be compared."""
        gpu, clock, planned = self._backend.on_gpu.gpu, self._backend.clock, plan(self._programs)
        rows = _MOST_TIMED_STEPS * self._programs[program].batch_size
        sample = {name: array[:rows] for name, array in data.items()}
        best, best_seconds = min(self._candidates), math.inf
        worth_seconds, is_conclusive, sources = _WORTH_COMPILING_SECONDS, True, set()
        for choice, candidate in self._candidates.items():
            if best_seconds * steps < worth_seconds:
                break
            if isinstance(candidate, CudaBackend):
                source = generate(planned, candidate.tuning, gpu.shared_bytes).source
                if source in sources:
                    continue
                sources.add(source)
            elif planned.routines[program].operations >= _BEYOND_A_CPU:
                continue
            machine = None  # the last candidate's memory is needed for this one
            try:
                started = clock()
                machine = candidate.load(self._programs, self._state, self._seed)
                worth_seconds = max(worth_seconds, _COMPILES_IN_A_RUN * (clock() - started))
                seconds = self._seconds_a_step(machine, program, sample)
                logger.info("candidate %d takes %.1f microseconds a step", choice, seconds * 1e6)
                if seconds < best_seconds * _CLEAR_GAIN:
                    self._require_sound(machine, program, sample)
                    best, best_seconds = choice, seconds
            except (RuntimeError, GpuOutOfMemory, gpu.cupy.cuda.compiler.CompileException) as error:
                logger.warning("candidate %d is passed over: %s", choice, error)
                is_conclusive = False
        return best, is_conclusive

    def _require_sound(self, machine: Machine, program: str, data: Tensors) -> None:
        if isinstance(machine, CudaMachine) and (
            fault := find_fault(machine, program, data, self._state)
        ):
            raise RuntimeError(f"its kernels cannot be used, because {fault}")

    def _seconds_a_step(self, machine: Machine, program: str, data: Tensors) -> float:
        clock, batch_size = self._backend.clock, self._programs[program].batch_size
        runner, order = machine.bind(program, data), np.arange(row_count(data))
        steps, most = 1, max(1, len(order) // batch_size)
        while True:
            seconds = math.inf
            for _ in range(_REPEATS):  # the first two start the libraries and capture a graph
                started = clock()
                runner.run(order, 0, min(steps * batch_size, len(order)), 0)
                seconds = min(seconds, clock() - started)
            if seconds >= _TIMED_SECONDS or steps == most:
                return seconds / steps
            steps = min(steps * 16, most)


def _cache_folder() -> Path:
    """Where CuPy keeps the compiled kernels that the choices are about."""
    return Path(os.getenv("CUPY_CACHE_DIR") or Path.home() / ".cupy" / "kernel_cache")
