"""What a Parquet file says that it unpacks to. Polars tells only the number of rows, and one row
can hold a list or a text of any size.

The footer is a struct in Thrift's compact protocol, whose fields parquet.thrift numbers.
"""

import io
from typing import Any

_ROW_GROUPS, _CHUNKS, _METADATA, _VALUES, _UNCOMPRESSED_BYTES = 4, 1, 3, 5, 6
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)


def stated_size(data: bytes) -> int:
    """Raises ValueError if the footer is damaged."""
    length = int.from_bytes(data[-8:-4], "little")
    try:
        groups = _read(io.BytesIO(data[-8 - length : -8]), _STRUCT)[_ROW_GROUPS]
        chunks = [chunk[_METADATA] for group in groups for chunk in group[_CHUNKS]]
        return sum(max(8 * chunk[_VALUES], chunk[_UNCOMPRESSED_BYTES]) for chunk in chunks)
    except (LookupError, TypeError) as error:
        raise ValueError("its footer is damaged") from error


def _read(stream: io.BytesIO, kind: int) -> Any:
    if kind in (_I16, _I32, _I64):
        zigzag = _varint(stream)
        return (zigzag >> 1) ^ -(zigzag & 1)
    if kind == _STRUCT:
        fields, number = {}, 0
        while head := stream.read(1)[0]:
            step, kind = divmod(head, 16)
            number = number + step if step else _read(stream, _I16)
            fields[number] = kind == _TRUE if kind in (_TRUE, _FALSE) else _read(stream, kind)
        return fields
    if kind in (_LIST, _SET):
        count, kind = divmod(stream.read(1)[0], 16)
        return [_read(stream, kind) for _ in range(_varint(stream) if count == 15 else count)]
    size = _varint(stream) if kind == _BINARY else {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}[kind]
    if len(value := stream.read(size)) < size:
        raise IndexError("the footer ends early")
    return value


def _varint(stream: io.BytesIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)[0]
        number |= (byte & 127) << shift
        if byte < 128:
            break
    return number
