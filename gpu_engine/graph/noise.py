"""The counter-based generator behind `Random`, written once for every back end.

The functions use only operators, on anything that acts as unsigned 32-bit integers: NumPy or CuPy
arrays, or the registers of generated code.
"""

from typing import Any

FRACTION_BITS = 24


def fraction_bits(seed: Any, step: Any, stream: int, position: Any) -> Any:
    """An evenly spread integer below 2**FRACTION_BITS for each position."""
    key = _mix(_mix(_mix(seed) + stream) + step)
    return _mix(_mix(position + key) ^ key) >> (32 - FRACTION_BITS)


def _mix(bits: Any) -> Any:
    """The 32-bit finaliser of MurmurHash3: each input bit affects every output bit."""
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return bits ^ (bits >> 16)
