"""The element-wise operations on vectors of floats. All of them pass NaN on."""

import math
import operator
from collections.abc import Callable, Sequence

from gpu_engine.backends.cpu.ir import INT32, Register, Type
from gpu_engine.graph.values import Operation

_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
_ROUNDER = 1.5 * 2**_MANTISSA_BITS  # adding it leaves the nearest integer in the lowest bits
_LN2_HEAD = 355 / 512  # has so few bits that its products with exponents are exact
_ROOT_HALF_BITS = 0x3F3504F3
_AVX512_LANES = 16
_ZERO_AND_INFINITY_STAY = 0x00100100  # vfixupimm's table: a digit for each class of number
_USUAL_ROUNDING = 4


def maximum(a: Register, b: Register) -> Register:
    return b.is_nan().select(b, (a < b).select(b, a))


def sqrt(x: Register) -> Register:
    """Roots use the divider, which Adam keeps busy, so on AVX-512 refine an estimate instead."""
    if x.type.lanes != _AVX512_LANES:
        return x.intrinsic("sqrt")
    function = x.function
    every_lane = function.register(Type("i16"), -1)
    inverse = function.call(x.type, "llvm.x86.avx512.rsqrt14.ps.512", x, x, every_lane)
    guess = x * inverse
    root = guess + (x - guess * guess) * (inverse * 0.5)
    table = function.register(x.type.of("i32"), _ZERO_AND_INFINITY_STAY)
    no_traps, rounding = function.register(INT32, 0), function.register(INT32, _USUAL_ROUNDING)
    name = "llvm.x86.avx512.mask.fixupimm.ps.512"
    return function.call(x.type, name, root, x, table, no_traps, every_lane, rounding)


def exp(x: Register) -> Register:
    # At these limits the power of two becomes exactly 0 and infinity.
    scale, growth = _split_exp(_clamp(x, -88, 89))
    return scale * (growth + 1)


def tanh(x: Register) -> Register:
    scale, growth = _split_exp(_clamp(x + x, -20, 20))
    above_one = scale * growth + (scale - 1)  # exp(2x) - 1, precise near 0 too
    return above_one / (above_one + 2)


def log(x: Register) -> Register:
    """With x = 2**n * m and m near 1: n log 2 + 2 atanh((m - 1) / (m + 1))."""
    bits = x.cast("bitcast", "i32") + ((_EXPONENT_BIAS << _MANTISSA_BITS) - _ROOT_HALF_BITS)
    exponent = ((bits >> _MANTISSA_BITS) - _EXPONENT_BIAS).cast("sitofp", "float")
    mantissa = ((bits & (2**_MANTISSA_BITS - 1)) + _ROOT_HALF_BITS).cast("bitcast", "float")
    ratio = (mantissa - 1) / (mantissa + 1)
    series = _polynomial(ratio * ratio, [2 / power for power in (1, 3, 5, 7, 9)])
    regular = exponent * math.log(2) + ratio * series
    irregular = x.equals(0).select(x.like(-math.inf), (x < 0).select(x.like(math.nan), x))
    return ((x > 0) & (x < math.inf)).select(regular, irregular)


def _split_exp(x: Register) -> tuple[Register, Register]:
    """(2**n, exp(r) - 1) for x = n log 2 + r, where r is small enough for a Taylor series."""
    rounded = x * (1 / math.log(2)) + _ROUNDER
    exponent = rounded - _ROUNDER
    rest = x - exponent * _LN2_HEAD - exponent * (math.log(2) - _LN2_HEAD)
    growth = rest * _polynomial(rest, [1 / math.factorial(power) for power in range(1, 7)])
    bits = (rounded.cast("bitcast", "i32") + _EXPONENT_BIAS) << _MANTISSA_BITS
    return bits.cast("bitcast", "float"), growth


def _polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    """Horner's rule; the constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _clamp(x: Register, low: float, high: float) -> Register:
    x = (x < low).select(x.like(low), x)
    return (x > high).select(x.like(high), x)


OPERATIONS: dict[Operation, Callable[..., Register]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "maximum": maximum,
    "less": lambda a, b: (a < b).select(a.like(1), 0),
    "equal": lambda a, b: a.equals(b).select(a.like(1), 0),
    "where": lambda condition, chosen, otherwise: condition.equals(0).select(otherwise, chosen),
    "copy": lambda x: x,
    "sqrt": sqrt,
    "exp": exp,
    "log": log,
    "tanh": tanh,
    "cos": lambda x: x.intrinsic("cos"),
    "floor": lambda x: x.intrinsic("floor"),
}
