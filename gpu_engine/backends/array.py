"""The `array` back end: walks the graph with NumPy or CuPy, one call a primitive.

It shares nothing with the compiler, so it is the reference that compiled code is tested against.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from gpu_engine.backends.array_primitives import Batch, Primitives
from gpu_engine.backends.interface import empty_outputs, row_count
from gpu_engine.graph.order import Scan, needs, schedule
from gpu_engine.graph.values import ROWS, TIME_AXIS, Array, Delay, Program, Value

Results = dict[Value, Array]


@dataclass(frozen=True)
class ArrayBackend:
    library: ModuleType = np
    dtype: type[np.floating[Any]] = np.float32
    name: str = "array"

    def load(
        self, programs: Mapping[str, Program], state: Mapping[str, Array], seed: int
    ) -> "ArrayMachine":
        return ArrayMachine(self, programs, state, seed)

    def to_device(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        return {name: self.library.asarray(array, self.dtype) for name, array in arrays.items()}

    def to_host(self, array: Any) -> Array:
        return np.array(array if self.library is np else self.library.asnumpy(array))


class Walk:
    """A program as a list of array calls, prepared once and run for each batch."""

    def __init__(self, results: list[Value], backend: ArrayBackend) -> None:
        self._library = backend.library
        self._primitives = Primitives(backend.library, backend.dtype)
        items = schedule(results)
        last_reader = {
            source: item
            for item in items
            for value in (item.values if isinstance(item, Scan) else [item])
            for source in needs(value)
        }
        spent: dict[Value | Scan, list[Value]] = {item: [] for item in items}
        for value in last_reader.keys() - set(results):
            spent[last_reader[value]].append(value)
        self._calls = [
            (self._scan(item) if isinstance(item, Scan) else self._call(item), spent[item])
            for item in items
        ]

    def __call__(self, batch: Batch) -> Results:
        results: Results = {}
        # Overflow and NaN are results like any other here: the trainer looks for them.
        with np.errstate(all="ignore"):
            for call, spent in self._calls:
                call(batch, results)
                for value in spent:
                    del results[value]
        return results

    def _call(self, value: Value) -> Callable[[Batch, Results], None]:
        function = self._primitives.function(value, value.shape)

        def call(batch: Batch, results: Results) -> None:
            results[value] = function(batch, *[results[operand] for operand in value.operands])

        return call

    def _scan(self, scan: Scan) -> Callable[[Batch, Results], None]:
        functions = {
            value: self._primitives.function(value, (ROWS, 1, *value.shape[2:]))
            for value in scan.values
        }
        times = range(scan.steps)[:: -1 if scan.reverse else 1]

        def call(batch: Batch, results: Results) -> None:
            history: dict[Value, dict[int, Array]] = {value: {} for value in scan.values}

            def at(value: Value, time: int) -> Array:
                if value in history:
                    return history[value][time]
                is_sequence = value.shape[:2] == (ROWS, scan.steps)
                return results[value][:, time : time + 1] if is_sequence else results[value]

            for time in times:
                for value, function in functions.items():
                    if isinstance(value, Delay) and time != times[0]:
                        history[value][time] = at(value.source, time - times.step)
                    else:
                        history[value][time] = function(
                            batch, *[at(operand, time) for operand in value.operands]
                        )
            for value, steps in history.items():
                in_order = [steps[time] for time in range(scan.steps)]
                results[value] = self._library.concatenate(in_order, axis=TIME_AXIS)

        return call


class ArrayMachine:
    def __init__(
        self,
        backend: ArrayBackend,
        programs: Mapping[str, Program],
        state: Mapping[str, Array],
        seed: int,
    ) -> None:
        self.backend = backend
        self.programs = programs
        self.walks = {name: Walk(program.results, backend) for name, program in programs.items()}
        self.state = backend.to_device(state)
        self.seed = seed

    def bind(self, program: str, data: Mapping[str, Array]) -> "ArrayRunner":
        return ArrayRunner(self, program, data)

    def read_state(self) -> dict[str, Array]:
        return {name: self.backend.to_host(array) for name, array in self.state.items()}


class ArrayRunner:
    def __init__(self, machine: ArrayMachine, program: str, data: Mapping[str, Array]) -> None:
        self._machine = machine
        self._program = machine.programs[program]
        self._walk = machine.walks[program]
        self._data = machine.backend.to_device(data)
        self.outputs = empty_outputs(self._program, row_count(data), machine.backend.dtype)

    def run(self, order: Array, start: int, stop: int, step: int) -> None:
        machine, program = self._machine, self._program
        library = machine.backend.library
        visit = library.asarray(order[start:stop])
        # Outputs stay on the device until the end, so that no step waits for the host.
        outputs: dict[str, list[Array]] = {name: [] for name in program.outputs}
        for count, first in enumerate(range(0, len(visit), program.batch_size)):
            rows = visit[first : first + program.batch_size]
            inputs = {name: array[rows] for name, array in self._data.items()}
            results = self._walk(
                Batch(len(rows), inputs, machine.state, machine.seed, step + count)
            )
            for name, value in program.outputs.items():
                outputs[name].append(results[value])
            for state, value in program.updates.items():
                machine.state[state.name] = results[value]
        for name, batches in outputs.items():
            self.outputs[name][start:stop] = machine.backend.to_host(library.concatenate(batches))
