"""Predictions from compiled code, for a server: many threads, requests of any size.

One program answers a batch of any size, and the order of its sums depends on no row count. So a
row's outputs are the same to the last bit, whatever is predicted beside it.
"""

import math
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gpu_engine.backends.cores import usable_cores
from gpu_engine.backends.interface import Backend
from gpu_engine.compiler.memory import FLOAT_BYTES
from gpu_engine.ensemble import ensemble_mean
from gpu_engine.examples import Examples
from gpu_engine.graph.order import leaves, needed_for
from gpu_engine.graph.values import ROWS, Array, Input, MatMul, Value, View, element_count, sized
from gpu_engine.lowering.forward import steps_in
from gpu_engine.model import PREDICT, Model, prediction_program

_BATCH = 96
_MOST_BATCHES_A_CALL, _MOST_INPUTS_A_CALL = 16, 2**19
_FEWEST_STEPS = 32
_MOST_SCRATCH_TO_KEEP = 2**25  # values; only a very long sequence needs more
_THREADS = min(usable_cores(), 8)  # each holds a copy of the weights

_helpers = ThreadPoolExecutor(_THREADS, "epochal-predict")


class WouldBlock(Exception):
    """The prediction would block: it needs a compile, a wait, or more work than was allowed."""


class _Routine:
    """The network for one padded length of each sequence, and its copies that are not in use."""

    def __init__(self, model: Model, steps: Mapping[str, int]) -> None:
        self.steps = steps
        self.idle: deque[_Copy] = deque()
        self.forward = model.lower(training=False, steps=steps)
        self.program = prediction_program(self.forward, _BATCH)
        self.inputs = list(
            dict.fromkeys([*self.forward.inputs.values(), *leaves(self.program.results, Input)])
        )
        values = [v for v in needed_for(self.program.results) if ROWS in v.shape]
        self.operations = sum(map(_operations, values))
        batch = self.program.batch_size
        self.scratch = sum(element_count(v.shape, batch) for v in values if not isinstance(v, View))
        inputs = sum(element_count(value.shape, batch) for value in self.inputs)
        self.rows = batch * min(_MOST_BATCHES_A_CALL, max(1, _MOST_INPUTS_A_CALL // inputs))
        lengths = self.forward.context.lengths
        sequences = {lengths[self.forward.inputs[name]]: name for name in steps}
        output_lengths = lengths.get(self.forward.output)
        self.answers_each_step_of = None if output_lengths is None else sequences[output_lengths]


def prediction_memory(members: Sequence[Model]) -> int:
    """The bytes that one thread needs beside the weights, for the shortest sequences."""
    steps = {name: _FEWEST_STEPS for name, shape in members[0].inputs.items() if shape[0] is None}
    return _Routine(members[0], steps).scratch * len(members) * FLOAT_BYTES


def _operations(value: Value) -> int:
    """An estimate of the operations that the value costs for one row."""
    if isinstance(value, MatMul):
        return element_count(value.shape) * element_count(value.operands[1].shape[: value.depth])
    return 0 if isinstance(value, View) else 8 * element_count(value.shape)


class _Copy:
    """All members, loaded and bound to the same arrays. It serves one thread at a time."""

    def __init__(self, routine: _Routine, members: Sequence[Model], backend: Backend) -> None:
        self._order = np.arange(routine.rows)
        self._staged = Examples(
            {
                name: np.zeros(sized(value.shape, routine.rows), np.float32)
                for name, value in routine.forward.inputs.items()
            },
            lengths={name: np.ones(routine.rows, np.float32) for name in routine.steps},
        )
        data = routine.forward.feed(self._staged, routine.inputs)
        self._runners = [
            backend.load({PREDICT: routine.program}, member.parameters, 0).bind(PREDICT, data)
            for member in members
        ]

    def predict(self, routine: _Routine, examples: Examples, rows: int) -> Array:
        """It does not keep its routine, which keeps it: a cycle would delay freeing both."""
        self._stage(routine, examples, rows)
        outputs = []
        for runner in self._runners:
            runner.run(self._order, 0, rows, 0)
            outputs.append(runner.outputs[PREDICT][:rows])
        mean = ensemble_mean(outputs)
        if (name := routine.answers_each_step_of) is not None:
            return mean[:, : examples.inputs[name].shape[1]]
        return mean

    def _stage(self, routine: _Routine, examples: Examples, rows: int) -> None:
        staged = self._staged
        for name, room in staged.inputs.items():
            given = examples.inputs[name]
            if name in routine.steps:
                staged.lengths[name][:rows] = examples.lengths[name]
                room[:rows, given.shape[1] :] = 0
                room = room[:, : given.shape[1]]
            room[:rows] = given
        if routine.forward.context.index_limits:  # compiled code trusts its indices
            routine.forward.feed(_rows_of(staged, slice(rows)), routine.inputs)


class Predictor:
    """The mean output of networks that differ only in their weights. Any thread may call it.

    `backend` runs on the host. Sequences are padded to a power of two, so few lengths compile.
    """

    def __init__(self, members: Sequence[Model], backend: Backend) -> None:
        self._members = members
        self._backend = backend
        self._sequences = [name for name, shape in members[0].inputs.items() if shape[0] is None]
        self._weights = sum(array.size for array in members[0].parameters.values())
        self._routines: dict[tuple[int, ...], _Routine] = {}
        self._building = threading.Lock()
        # One more than there are helpers, so that a small request never queues behind a large one.
        self._turns = threading.Semaphore(_THREADS + 1)

    @property
    def bytes_held(self) -> int:
        """An estimate on the high side, which grows as more threads and lengths are served."""
        routines = list(self._routines.values())
        return sum(len(routine.idle) * self._bytes_of_copy(routine) for routine in routines)

    def bytes_to_come(self, examples: Examples) -> int:
        """What `predict` would take beyond `bytes_held`, for the copies that it has to make."""
        routine = self._routine(self._lengths(examples))
        copies = min(_THREADS, math.ceil(len(examples) / routine.rows))
        return max(0, copies - len(routine.idle)) * self._bytes_of_copy(routine)

    def _bytes_of_copy(self, routine: _Routine) -> int:
        return (self._weights + routine.scratch) * len(self._members) * FLOAT_BYTES

    def predict_nowait(self, examples: Examples, most_operations: int) -> Array:
        """Predict without blocking, as an event loop needs, or raise `WouldBlock`."""
        routine, rows = self._routines.get(self._lengths(examples)), len(examples)
        if (
            routine is None
            or rows > routine.rows
            or rows * routine.operations * len(self._members) > most_operations
        ):
            raise WouldBlock
        try:
            copy = routine.idle.pop()
        except IndexError:
            raise WouldBlock from None
        try:
            return copy.predict(routine, examples, rows)
        finally:
            routine.idle.append(copy)

    def predict(self, examples: Examples) -> Array:
        """Predict, compiling first if needed. A large request is split among the cores."""
        routine = self._routine(self._lengths(examples))
        if len(examples) <= routine.rows:
            return self._predict_part(routine, examples)
        parts = [
            _rows_of(examples, slice(start, start + routine.rows))
            for start in range(0, len(examples), routine.rows)
        ]
        return np.concatenate(list(_helpers.map(self._predict_part, [routine] * len(parts), parts)))

    def _lengths(self, examples: Examples) -> tuple[int, ...]:
        if not self._sequences:
            return ()
        longest = steps_in(examples, self._members[0].inputs).values()
        return tuple(max(_FEWEST_STEPS, 1 << (steps - 1).bit_length()) for steps in longest)

    def _routine(self, lengths: tuple[int, ...]) -> _Routine:
        if routine := self._routines.get(lengths):
            return routine
        routine = _Routine(self._members[0], dict(zip(self._sequences, lengths, strict=True)))
        if lengths and routine.scratch * len(self._members) > _MOST_SCRATCH_TO_KEEP:
            return routine
        return self._routines.setdefault(lengths, routine)

    def _predict_part(self, routine: _Routine, examples: Examples) -> Array:
        with self._turns:
            try:
                copy = routine.idle.pop()
            except IndexError:
                with self._building:  # requests that come together compile once
                    copy = _Copy(routine, self._members, self._backend)
            try:
                with np.errstate(all="ignore"):  # the caller's setting does not reach a helper
                    return copy.predict(routine, examples, len(examples))
            finally:
                routine.idle.append(copy)


def _rows_of(examples: Examples, rows: slice) -> Examples:
    return Examples(
        {name: array[rows] for name, array in examples.inputs.items()},
        lengths={name: array[rows] for name, array in examples.lengths.items()},
    )
