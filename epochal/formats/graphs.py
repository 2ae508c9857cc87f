"""A model as the graphs that an export is written from."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from epochal.formats import features
from epochal.formats.values import STEPS, CannotExport, Times
from epochal.kinds import kind_of_model
from epochal.model.document import TrainedModel
from gpu_engine import Model
from gpu_engine.definition.scope import LoweringContext
from gpu_engine.graph import functions as fn
from gpu_engine.graph.order import Scan, needed_for, readers_of, schedule
from gpu_engine.graph.values import ROWS, Constant, Delay, Extents, Input, Slice, Table, Value


@dataclass(frozen=True)
class Graphs:
    feeds: Mapping[str, Value]
    """From columns, by the name of the network's `Input`."""

    prediction: Value
    """One member's outputs, with a row's or a step's along the last axis."""

    context: LoweringContext
    mean: Input
    """The members' mean `prediction`."""

    decoded: list[Value]
    """From `mean`, for each target."""

    @classmethod
    def of(cls, model: TrainedModel, target: str) -> Self:
        """`target` names the format in a refusal."""
        file = model.file
        if not kind_of_model(file).answers_each_row:
            raise CannotExport(target, "it makes windows of a series")
        output, context = _for_any_length(model.network, target)
        leading = output.shape[: 2 if file.per_step else 1]
        prediction = fn.reshape(output, (*leading, sum(target.outputs for target in file.targets)))
        mean = Input(prediction.shape, (), "mean")
        decoded = features.decode(file.targets, mean)
        return cls(features.encode(file.preprocessing), prediction, context, mean, decoded)


@dataclass(frozen=True)
class Loop:
    """A scan, with the sequences that it reads step by step and the values that are read after."""

    scan: Scan
    sequences: list[Value]
    results: list[Value]


def one_step(value: Value) -> Extents:
    return (ROWS, 1, *value.shape[2:])


def in_order(results: list[Value]) -> list[Value | Loop]:
    readers = readers_of(needed_for(results))

    def loop(scan: Scan) -> Loop:
        inside = set(scan.values)
        read = (x for value in scan.values if not isinstance(value, Delay) for x in value.operands)
        sequences = [x for x in read if x not in inside and x.shape[:2] == (ROWS, scan.steps)]
        kept = [x for x in scan.values if x in results or not inside.issuperset(readers[x])]
        return Loop(scan, list(dict.fromkeys(sequences)), kept)

    return [loop(item) if isinstance(item, Scan) else item for item in schedule(results)]


def _for_any_length(model: Model, target: str) -> tuple[Value, LoweringContext]:
    """The prediction, with STEPS for each length that varies.

    The engine lowers for given lengths. Doing so for two shows which parts depend on them.
    """
    varying = [name for name, shape in model.inputs.items() if shape[0] is None]
    steps = {name: 2 + at for at, name in enumerate(varying)}
    forward = model.lower(training=False, steps=steps)
    longer = model.lower(training=False, steps={name: n + 1 for name, n in steps.items()})
    prediction, sequences = forward.prediction(), {n: forward.inputs[k] for k, n in steps.items()}
    values, twins = needed_for([prediction]), needed_for([longer.prediction()])
    refusal = CannotExport(target, "a layer depends on the padded length of its sequences")
    if list(map(type, values)) != list(map(type, twins)):
        raise refusal
    times: dict[Value, Value] = {}
    for value, twin in zip(values, twins, strict=True):
        pairs = list(zip(value.shape, twin.shape, strict=True))
        if any(n != other and (n not in sequences or other != n + 1) for n, other in pairs):
            raise refusal
        shape = tuple(n if n == other else STEPS for n, other in pairs)
        match value, twin:
            case Table(), Table() if not np.array_equal(value.numbers, twin.numbers):
                if not np.array_equal(twin.numbers.ravel(), np.arange(value.numbers.size + 1)):
                    raise refusal
                times[value] = Times(shape, (sequences[value.numbers.size],))
            case Slice(), Slice():  # a start that moves with the length counts from the end
                ends = zip(value.starts, twin.starts, twin.operands[0].shape, strict=True)
                value.starts = tuple(a if a == b else b - extent for a, b, extent in ends)
            case Constant(), Constant() if not math.isclose(value.number, twin.number):
                raise refusal
        value.shape = shape
        value.operands = tuple(times.get(operand, operand) for operand in value.operands)
    return prediction, forward.context
