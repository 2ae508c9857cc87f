"""Tensors as JSON or, in the binary extension, as bytes that follow the JSON.

Numbers are little-endian. An element of BYTES is its length in four bytes, and then UTF-8.
"""

import math
import struct
from collections.abc import Iterator
from functools import cache
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np
import orjson

from epochal.app.http.requests import parse_json
from epochal.app.open_inference.messages import InferenceRequest, TensorMessage
from epochal.memory import reserve
from epochal.model.tensors import Outputs
from epochal.problems import Problem
from epochal.tables.columns import Array
from epochal.tables.spelling import nearest, quote

# The memory that an element of an output takes on its way into the body.
_BINARY_BYTES, _JSON_BYTES = 16, 96
_GROWTH_OF_BINARY = 8
_LENGTH = struct.Struct("<I")

_JSON_TYPES: dict[str, set[type]] = {
    "b": {bool},
    "u": {int},
    "i": {int},
    "f": {int, float, NoneType},
    "O": {str, NoneType},
}


@cache
def _dtype(datatype: str) -> np.dtype[Any]:
    name = {"BYTES": "object"}.get(datatype, datatype).lower().replace("fp", "float")
    return np.dtype(name).newbyteorder("<")


def read(body: bytes, json_length: int) -> tuple[InferenceRequest, dict[str, Array]]:
    request = parse_json(InferenceRequest, body[:json_length])
    rest, arrays = memoryview(body)[json_length:], {}
    for tensor in request.inputs:
        if tensor.name in arrays:
            raise _invalid(tensor, "is given twice")
        size = tensor.parameters.binary_data_size if tensor.parameters else None
        if (size is None) == (tensor.data is None):
            raise _invalid(tensor, "needs either `data` or the parameter `binary_data_size`")
        if size is None:
            flat = _from_json(tensor)
        elif size > len(rest):
            raise _invalid(
                tensor, f"is to have {size:,} bytes, and the body has {len(rest):,} left"
            )
        else:
            reserve(_GROWTH_OF_BINARY * size, f"The input {quote(tensor.name)}")
            flat, rest = _from_bytes(tensor, rest[:size]), rest[size:]
        if 0 in tensor.shape[1:] or len(flat) != math.prod(tensor.shape):
            raise _invalid(tensor, f"has {len(flat):,} elements, and the shape {tensor.shape}")
        try:
            arrays[tensor.name] = flat.reshape(tensor.shape)
        except ValueError:  # zero rows, but other axes too large for NumPy
            raise _invalid(tensor, f"has the shape {tensor.shape}") from None
    if rest:
        raise Problem("invalid_tensor", f"{len(rest):,} bytes of the body belong to no input.")
    return request, arrays


def _from_json(tensor: TensorMessage) -> Array:
    elements, dtype = tensor.data or [], _dtype(tensor.datatype)
    for size in tensor.shape[1:]:
        if not elements or type(elements[0]) is not list:
            break
        if all(type(element) is list and len(element) == size for element in elements):
            elements = list(chain.from_iterable(elements))
    if not (allowed := _JSON_TYPES[dtype.kind]).issuperset(map(type, elements)):
        odd = next(element for element in elements if type(element) not in allowed)
        cause = f"is {tensor.datatype} of shape {tensor.shape}, and holds {quote(odd)}"
        raise _invalid(tensor, cause)
    try:
        # Digits that were written are kept, as /predict keeps them.
        return np.array(elements, np.float64 if dtype.kind == "f" else dtype)
    except OverflowError:
        raise _invalid(tensor, f"holds a number that is not {tensor.datatype}") from None


def _from_bytes(tensor: TensorMessage, data: memoryview) -> Array:
    try:
        if tensor.datatype == "BYTES":
            return np.array(list(_strings(data)), object)
        if tensor.datatype == "BOOL":
            return np.frombuffer(data, np.uint8).astype(bool)
        return np.frombuffer(data, _dtype(tensor.datatype))
    except UnicodeDecodeError:
        raise _invalid(tensor, "holds text that is not UTF-8") from None
    except ValueError, struct.error:
        raise _invalid(tensor, f"ends in the middle of an element of {tensor.datatype}") from None


def _strings(data: memoryview) -> Iterator[str]:
    end = 0
    while end < len(data):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(data, end)[0]
        if end > len(data):
            raise ValueError
        yield str(data[start:end], "utf-8")


def _invalid(tensor: TensorMessage, cause: str) -> Problem:
    return Problem("invalid_tensor", f"The input {quote(tensor.name)} {cause}.", column=tensor.name)


def by_name(outputs: Outputs) -> dict[str, tuple[str, Array]]:
    """Each output's datatype, and its elements as that."""
    return {
        spec.name: (spec.datatype, array.astype(_dtype(spec.datatype), copy=False))
        for spec, array in outputs
    }


def write(
    fields: dict[str, object],
    outputs: dict[str, tuple[str, Array]],
    rows: slice,
    request: InferenceRequest,
) -> tuple[bytes, list[bytes]]:
    """Return the JSON, with the outputs that were asked for, and the bytes that follow it."""
    entries, tails = [], []
    for name, is_binary in _wanted(request, list(outputs)).items():
        datatype, array = outputs[name]
        array = array[rows]
        entry: dict[str, object] = {"name": name, "datatype": datatype, "shape": array.shape}
        reserve(array.size * (_BINARY_BYTES if is_binary else _JSON_BYTES), "The output " + name)
        if is_binary:
            tails.append(_as_bytes(array.ravel()))
            entry["parameters"] = {"binary_data_size": len(tails[-1])}
        else:
            entry["data"] = array.ravel().tolist()
        entries.append(entry)
    fields["outputs"] = entries
    return orjson.dumps(fields), tails


def _wanted(request: InferenceRequest, names: list[str]) -> dict[str, bool]:
    """The outputs to send, and whether as bytes."""
    default = bool(request.parameters and request.parameters.binary_data_output)
    if not request.outputs:
        return dict.fromkeys(names, default)
    wanted = {}
    for output in request.outputs:
        if output.name not in names:
            detail = f"The model has no output {quote(output.name)}. {nearest(output.name, names)}"
            raise Problem("invalid_request", detail.strip(), field="outputs")
        as_binary = output.parameters.binary_data if output.parameters else None
        wanted[output.name] = default if as_binary is None else as_binary
    return wanted


def _as_bytes(flat: Array) -> bytes:
    if flat.dtype != object:
        return flat.tobytes()
    texts = (text.encode() for text in flat.tolist())
    return b"".join(_LENGTH.pack(len(text)) + text for text in texts)
