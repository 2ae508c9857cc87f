"""No generated kernel is trained on until it has agreed with the `array` back end on this GPU."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from gpu_engine.backends.array import ArrayBackend
from gpu_engine.backends.cuda.backend import CudaBackend, CudaMachine, CudaRunner
from gpu_engine.backends.cuda.device import Gpu
from gpu_engine.backends.cuda.shapes import Tuning
from gpu_engine.backends.interface import Machine, Runner, row_count
from gpu_engine.graph.functions import matmul
from gpu_engine.graph.values import ROWS, Array, Input, Program, State

logger = logging.getLogger(__name__)

_TOLERANCE = 0.02  # relative to a tensor's change in one trial
_ROUNDING = 1e-6  # relative to the tensor itself
_NOISE_MARGIN = 10
_USUAL_OPERATIONS = 2**33  # in one trial, which NumPy repeats on the host
_MOST_OPERATIONS, _MOST_FLOATS = 2**38, 2**29  # in a step that is checked on a full batch
_PROBE_SIDE = 48
_AGREEING_TRIALS = 2  # the first launches each kernel plainly, the second replays a graph

Tensors = Mapping[str, Array]


@dataclass(frozen=True)
class CheckedBackend:
    compiled: CudaBackend
    on_fallback: Callable[[str], None]
    """Called with the reason when a machine falls back to `array` on CuPy."""

    name: str = "cuda"

    def load(self, programs: Mapping[str, Program], state: Tensors, seed: int) -> "CheckedMachine":
        return CheckedMachine(self, programs, state, seed)


class CheckedMachine:
    def __init__(
        self, backend: CheckedBackend, programs: Mapping[str, Program], state: Tensors, seed: int
    ) -> None:
        self._backend, self._programs, self._seed = backend, programs, seed
        self._gpu = backend.compiled.gpu
        self._runners: list[_Rebindable] = []
        self._machine: Machine
        try:
            self._machine = backend.compiled.load(programs, state, seed)
        except (RuntimeError, self._gpu.cupy.cuda.compiler.CompileException) as error:
            self._fall_back(state, f"they could not be loaded ({_first_line(error)})")

    def bind(self, program: str, data: Tensors) -> Runner:
        if isinstance(self._machine, CudaMachine) and row_count(data):
            state = self._machine.read_state()
            if fault := find_fault(self._machine, program, data, state):
                self._fall_back(state, fault)
        self._runners.append(_Rebindable(self._gpu, self._machine, program, data))
        return self._runners[-1]

    def read_state(self) -> dict[str, Array]:
        with self._gpu.in_use():
            return self._machine.read_state()

    def _fall_back(self, state: Tensors, reason: str) -> None:
        warning = (
            f"The generated GPU kernels were not used, because {reason}. "
            "Plain CuPy calls ran in their place, which is far slower."
        )
        logger.warning(warning)
        self._backend.on_fallback(warning)
        with self._gpu.in_use():
            self._machine = ArrayBackend(self._gpu.cupy).load(self._programs, state, self._seed)
        for runner in self._runners:
            runner.bind_to(self._machine)


class _Rebindable:
    """A runner that can move to the fallback. Programs share state, so all must move together."""

    def __init__(self, gpu: Gpu, machine: Machine, program: str, data: Tensors) -> None:
        self._gpu, self._program, self._data = gpu, program, data
        self.bind_to(machine)

    def bind_to(self, machine: Machine) -> None:
        with self._gpu.in_use():
            self._runner = machine.bind(self._program, self._data)
        self.outputs = self._runner.outputs

    def run(self, order: Array, start: int, stop: int, step: int) -> None:
        with self._gpu.in_use():
            self._runner.run(order, start, stop, step)


def find_fault(machine: CudaMachine, program: str, data: Tensors, state: Tensors) -> str | None:
    """Why the kernels must not be used, if so. Sound ones are left with `state` as their state."""
    identity = (hash((machine.code.source, machine.backend.tf32)), program)
    if identity in machine.gpu.proven:
        return None
    machine.write_state(state)
    try:
        if wrong := _find_mismatch(machine, program, data):
            return f"they disagreed with the reference on {wrong!r}"
        if machine.backend.tf32 and not _tensor_cores_agree(machine.backend):
            return "they disagreed with the reference on a product in TF32"
    except RuntimeError as error:
        return f"they could not be run ({_first_line(error)})"
    # Diverged steps had nothing to compare, so the next run must be checked again.
    if all(np.isfinite(tensor).all() for tensor in machine.read_state().values()):
        machine.gpu.proven.add(identity)
    machine.write_state(state)
    return None


def _rows_of_a_trial(machine: CudaMachine, program: str) -> int:
    """Two full batches and a short one if NumPy can afford it, or at least one full batch."""
    routine = machine.plan.routines[program]
    affordable = _USUAL_OPERATIONS * routine.batch_size // routine.operations
    is_huge = routine.operations > _MOST_OPERATIONS or machine.code.arena.size > _MOST_FLOATS
    fewest = 2 if is_huge else routine.batch_size + 2
    return max(fewest, min(routine.batch_size * 5 // 2, affordable))


def _find_mismatch(machine: CudaMachine, program: str, data: Tensors) -> str | None:
    """Run a few steps, and name a tensor that comes out wrong. This changes the machine's state.

    Rounding can tip a value over a kink, such as ReLU's, but seldom twice: so a tensor is wrong
    once it has disagreed in two trials.
    """
    rows = row_count(data)
    count = min(rows, _rows_of_a_trial(machine, program))
    random = np.random.default_rng(0)
    chosen = random.choice(rows, min(rows, 4 * count), replace=False)
    sample = {name: array[chosen] for name, array in data.items()}
    runner = CudaRunner(machine, program, sample, tf32=False)  # TF32's rounding would hide faults
    strikes: Counter[str] = Counter()
    for trial in range(_AGREEING_TRIALS + 1):
        order = random.permutation(len(chosen))[:count]
        strikes.update(_Trial(machine, program, sample, order, trial).disagreements(runner))
        for name, times in strikes.items():
            if times > 1:
                return name
        if trial + 1 == _AGREEING_TRIALS and not strikes:
            break
    return None


def _tensor_cores_agree(backend: CudaBackend) -> bool:
    """Trials run without TF32. Its code is the same in all programs, so one product tests it."""
    random, side = np.random.default_rng(0), _PROBE_SIDE
    # TF32 holds small whole numbers exactly.
    x, weights = random.integers(-9, 9, (2, side, side)).astype(np.float32)
    product = matmul(Input((ROWS, side), (), "x"), State((side, side), (), "weights"))
    in_tiles = replace(backend, tuning=Tuning(resident_until=0, chained_until=0))
    machine = in_tiles.load({"probe": Program(side, {"y": product})}, {"weights": weights}, 0)
    runner = machine.bind("probe", {"x": x})
    runner.run(np.arange(side), 0, side, 0)
    return np.array_equal(runner.outputs["y"], x @ weights)


@dataclass
class _Trial:
    machine: CudaMachine
    program: str
    data: Tensors
    order: Array
    number: int

    def disagreements(self, runner: Runner) -> list[str]:
        before = self.machine.read_state()
        actual = self._results(self.machine, runner)
        expected = self._reference(before, np.float32)
        with np.errstate(all="ignore"):
            excess = {
                name: _distance(actual[name], tensor)
                - _TOLERANCE * _distance(tensor, before.get(name, 0))
                - _ROUNDING * _distance(tensor, 0)
                - tensor.size * np.finfo(np.float32).tiny  # the GPU flushes smaller numbers to 0
                for name, tensor in expected.items()
                if np.isfinite(tensor).all()  # a run that diverges is for the trainer to report
            }
            suspects = [name for name in excess if not excess[name] <= 0]
            # A gradient that should be 0 is all rounding, and Adam scales that up to whole steps.
            exact = self._reference(before, np.float64) if suspects else {}
            if suspects:  # NaN left in the state would give the next trial nothing to compare
                self.machine.write_state(before)
            return [
                name
                for name in suspects
                if not excess[name] <= _NOISE_MARGIN * _distance(expected[name], exact[name])
            ]

    def _reference(self, state: Tensors, dtype: type[np.floating]) -> dict[str, Array]:
        programs = {self.program: self.machine.programs[self.program]}
        machine = ArrayBackend(dtype=dtype).load(programs, state, self.machine.seed)
        return self._results(machine, machine.bind(self.program, self.data))

    def _results(self, machine: Machine, runner: Runner) -> dict[str, Array]:
        count = len(self.order)
        runner.run(self.order, 0, count, 3 * self.number)
        outputs = {f"output:{name}": array[:count] for name, array in runner.outputs.items()}
        return outputs | machine.read_state()


def _distance(one: Array, other: Array | float) -> float:
    return float(np.abs(one - other).sum(dtype=np.float64))


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]
