"""Preprocessing and decoding as graphs, which every format then writes in its own way."""

import math
from itertools import pairwise
from typing import assert_never

import numpy as np

from epochal.features.bins import Bins
from epochal.features.calibration import FLOOR_SOFTNESS
from epochal.features.encoders import Boolean, Category, Datetime, Encoder, Keys, Numbers, Tensor
from epochal.features.power import Power
from epochal.features.preprocessing import Input, Preprocessing
from epochal.features.scaling import Scaling
from epochal.features.tags import Tags
from epochal.features.targets import Classes, Target, Values
from epochal.features.text import Text
from epochal.formats.values import STEPS, Cells, Length, Level, Ngrams, StepsAt, call, numbers, take
from epochal.tables.columns import Shape
from gpu_engine.graph import functions as fn
from gpu_engine.graph.values import ROWS, Extents, Value, element_count
from gpu_engine.lowering.forward import INPUT, LENGTHS

_LEAST_SHARE = 1e-30


def encode(preprocessing: Preprocessing) -> dict[str, Value]:
    """What feeds each input of the lowered network."""
    feeds = {}
    for each in preprocessing.inputs:
        feeds[INPUT + each.name], source = _input(each)
        if each.shape[0] is None:
            feeds[LENGTHS + each.name] = call("single", Length((ROWS,), (source,)))
    return feeds


def decode(targets: list[Target], outputs: Value) -> list[Value]:
    """For each target its probabilities or values, along the last axis."""
    decoded, start = [], 0
    for target in targets:
        target_outputs = (
            outputs if len(targets) == 1 else fn.narrow(outputs, -1, start, target.outputs)
        )
        decoded.append(
            _probabilities(target, target_outputs)
            if isinstance(target, Classes)
            else _values(target, target_outputs)
        )
        start += target.outputs
    return decoded


def _input(each: Input) -> tuple[Value, Value]:
    """The input, and the value that shows its rows' lengths if they vary."""
    if each.text:
        indices = Ngrams(_extents(each.shape), (), each.text)
        return indices, indices
    if each.shaped and each.tensor:
        cells = Cells(_extents(each.tensor.shape), (), each.tensor.columns)
        scaled = call("single", _scaled(_filled(cells, each.tensor.scaling), each.tensor.scaling))
        return fn.reshape(scaled, _extents(each.shape)), cells
    parts = [call("single", part) for encoder in each.encoders for part in _parts(encoder)]
    joined = fn.concat_last(parts)
    return joined, joined


def _parts(encoder: Encoder) -> list[Value]:
    match encoder:
        case Numbers():
            cells = Cells((ROWS, len(encoder.columns)), (), encoder.columns)
            scaled, *bins = _scaled_and_binned(cells, encoder)
            flags = [call("is_nan", take(cells, encoder.flagged))] if encoder.flagged else []
            return [scaled, *flags, *bins]
        case Boolean():
            truth = Cells((ROWS, 1), (), encoder.columns)
            known = fn.where(call("is_nan", truth), 0.5, truth)
            return [known * (1 - encoder.false) + encoder.false]
        case Category():
            return [_category(encoder)]
        case Datetime():
            return _datetime(encoder)
        case Tensor():
            return _flattened(encoder)
        case Keys():
            cells = Cells((ROWS, encoder.width), (), encoder.columns)
            return [_scaled(_filled(cells, encoder.scaling), encoder.scaling)]
        case Tags():
            return [Cells((ROWS, encoder.width), (), encoder.columns)]
        case Text():
            return [Ngrams((ROWS, encoder.width), (), encoder)]
    assert_never(encoder)


def _filled(cells: Value, scaling: Scaling) -> Value:
    return fn.where(call("is_nan", cells), numbers(scaling.fill), cells)


def _scaled(filled: Value, scaling: Scaling) -> Value:
    if scaling.is_identity:
        return filled
    z = (filled - numbers(scaling.center)) * numbers(scaling.factor)
    if scaling.knee is None:
        return z
    inner = call("clip", z, -scaling.knee, scaling.knee)
    return inner + call("sign", z) * fn.log(call("abs", z - inner) + 1)


def _scaled_and_binned(cells: Value, encoder: Numbers | Datetime) -> list[Value]:
    filled = _filled(cells, encoder.scaling)
    bins = [_binned(filled, encoder.bins)] if encoder.bins else []
    return [_scaled(filled, encoder.scaling), *bins]


def _binned(filled: Value, bins: Bins) -> Value:
    places, lows, highs = zip(
        *((at, *ends) for at, edges in enumerate(bins.edges) for ends in pairwise(edges)),
        strict=True,
    )
    share = (take(filled, places) - numbers(lows)) / numbers(np.subtract(highs, lows))
    centred = call("clip", call("single", share), 0, 1) - 0.5
    return centred * numbers([bins.gain[at] for at in places])


def _category(encoder: Category) -> Value:
    if encoder.slots is None:
        return Level((ROWS, 1), (), encoder, [*range(1, len(encoder.levels) + 1), 0, 0])
    missing = -1 if encoder.missing_slot is None else encoder.missing_slot
    slot = Level((ROWS, 1), (), encoder, [*encoder.slots, -1, missing])
    return fn.equal(slot, fn.positions((encoder.width,)))


def _datetime(encoder: Datetime) -> list[Value]:
    seconds = Cells((ROWS, 1), (), encoder.columns)
    scaled, *bins = _scaled_and_binned(seconds, encoder)
    is_gap, cycles = call("is_nan", seconds), []
    if encoder.periods:
        rates = numbers(2 * np.pi / np.array(encoder.periods * 2))
        phases = numbers(np.repeat([0, np.pi / 2], len(encoder.periods)))  # sines, then cosines
        cycles = [fn.where(is_gap, 0, call("sin", seconds * rates + phases))]
    return [scaled, *cycles, *[is_gap] * encoder.flagged, *bins]


def _flattened(encoder: Tensor) -> list[Value]:
    cells = Cells(_extents(encoder.shape), (), encoder.columns)
    scaled = _scaled(_filled(cells, encoder.scaling), encoder.scaling)
    if encoder.steps is None:
        return [fn.reshape(scaled, (ROWS, encoder.width))]
    size = element_count(cells.shape[2:])
    sequences = fn.reshape(scaled, (ROWS, STEPS, size))
    length = Length((ROWS, 1, 1), (cells,))
    places = numbers(np.linspace(0, 1, encoder.steps), (-1, 1)) * (length - 1)
    earlier = fn.floor(places)
    before, after = (
        StepsAt((ROWS, encoder.steps, size), (sequences, at))
        for at in (earlier, earlier + (places > earlier))
    )
    points = before + (after - before) * (places - earlier)
    stretch = fn.log(length / encoder.steps)
    return [fn.reshape(points, (ROWS, encoder.steps * size)), fn.reshape(stretch, (ROWS, 1))]


def _probabilities(target: Classes, outputs: Value) -> Value:
    shares = call("clip", outputs, _LEAST_SHARE, 1 if target.outputs == 1 else math.inf)
    if target.outputs == 1:
        shares = fn.concat_last([1 - shares, shares])
    if target.floor:
        excess = shares / fn.sum_last(shares) - target.floor
        shares = excess + call("pow", excess * excess + (FLOOR_SOFTNESS * target.floor) ** 2, 0.5)
    if target.temperature != 1:
        shares = call("pow", shares / fn.max_last(shares), 1 / target.temperature)
    if target.offsets:
        shares = shares * numbers(np.exp(target.offsets))
    return shares / fn.sum_last(shares)


def _values(target: Values, outputs: Value) -> Value:
    values = outputs
    if not target.is_unscaled:
        values = outputs * numbers(target.scale) + numbers(target.center)
    if target.power:
        values = _inverted(target.power, values)
    if target.low is not None:
        values = call("clip", values, target.low, math.inf)
    return values if target.high is None else call("clip", values, -math.inf, target.high)


def _inverted(power: Power, z: Value) -> Value:
    inner = call("clip", z, -math.inf if power.function == "log" else 0, power.top)
    sizes = fn.exp(inner) if power.function == "log" else inner * inner
    beyond = call("clip", z - power.top, 0, math.inf)
    return (sizes + beyond * power.slope_at_top - power.shift) * (power.sign * power.gain)


def _extents(shape: Shape) -> Extents:
    return (ROWS, *(size or STEPS for size in shape))
