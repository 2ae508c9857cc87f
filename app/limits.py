"""Stated limits on what users may send. Each is also an `EPOCHAL_*` setting."""

from pydantic import BaseModel, PositiveInt

MEBIBYTE = 2**20


class Limits(BaseModel):
    max_body_bytes: PositiveInt = 1024 * MEBIBYTE
    max_unpacked_bytes: PositiveInt = 4096 * MEBIBYTE
    max_columns: PositiveInt = 20_000
    max_parameters: PositiveInt = 100_000_000
    max_arena_bytes: PositiveInt = 8192 * MEBIBYTE
