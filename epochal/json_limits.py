"""What a JSON text would cost to parse, found without parsing it."""

import numpy as np

from epochal.limits import MEBIBYTE, Limits
from epochal.memory import reserve

# What Python takes for a number with its place in a list, and for an empty list or object.
VALUE_BYTES, CONTAINER_BYTES = 32, 80
_LEAST_GROWTH = 6  # beside those: the strings, and the columns that are made of the values
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))


def check_json(data: bytes, limits: Limits) -> None:
    """Refuse a text that is nested too deeply, or whose values would not fit in memory."""
    reserve(_LEAST_GROWTH * len(data), "The JSON")
    if len(data) < MEBIBYTE and data.count(b"[") + data.count(b"{") <= limits.max_json_depth:
        return
    depth, size, in_string, escape = 0, 0, False, b""
    for start in range(0, len(data), MEBIBYTE):  # in pieces, between which other threads run
        piece = escape + data[start : start + MEBIBYTE]
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"").replace(b'\\"', b"")
        escape = b"\\" if piece.endswith(b"\\") else b""
        punctuation = np.frombuffer(piece.translate(None, _NOT_STRUCTURE), np.uint8)
        if not len(punctuation):
            continue
        quoted = np.logical_xor.accumulate(punctuation == ord('"')) ^ in_string
        in_string, punctuation = bool(quoted[-1]), punctuation[~quoted]
        opens = (punctuation == ord("[")) | (punctuation == ord("{"))
        closes = (punctuation == ord("]")) | (punctuation == ord("}"))
        steps = opens.view(np.int8) - closes.view(np.int8)
        limits.check_json_depth(depth + int(steps.cumsum(dtype=np.int32).max(initial=0)))
        depth += int(steps.sum())
        size += VALUE_BYTES * int((punctuation == ord(",")).sum()) + CONTAINER_BYTES * int(
            opens.sum()
        )
        limits.check_unpacked(size, "Once parsed, the JSON so far")
