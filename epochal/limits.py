"""Stated limits on what users may send. Each is also an `EPOCHAL_*` setting."""

from typing import Annotated

from pydantic import BaseModel, Field, PositiveInt

from epochal.memory import reserve
from epochal.problems import Problem, TooLarge

MEBIBYTE = 2**20
ENV_PREFIX = "EPOCHAL_"


class Limits(BaseModel):
    max_body_bytes: PositiveInt = 1024 * MEBIBYTE
    max_json_bytes: PositiveInt = 64 * MEBIBYTE
    max_json_depth: Annotated[int, Field(ge=1, le=200)] = 64  # the parser stops at 200
    max_unpacked_bytes: PositiveInt = 4096 * MEBIBYTE
    max_columns: PositiveInt = 20_000
    max_sequence_length: PositiveInt = 250_000
    max_layers: Annotated[int, Field(ge=1, le=500)] = 500  # the engine stops at 500
    max_parameters: PositiveInt = 100_000_000
    max_arena_bytes: PositiveInt = 8192 * MEBIBYTE
    max_queued_jobs: PositiveInt = 10_000
    max_explain_steps: PositiveInt = 10_000_000

    def check_json_depth(self, depth: int) -> None:
        self._check("max_json_depth", depth, f"The JSON is nested at least {depth:,} levels deep")

    def check_unpacked(self, size: int, what: str) -> None:
        """For memory that this process is about to take."""
        self.check_unpacked_elsewhere(size, what)
        reserve(size, what)

    def check_unpacked_elsewhere(self, size: int, what: str) -> None:
        if size > self.max_unpacked_bytes:  # a hot path: build the message only on failure
            finding = f"{what} needs {size:,} bytes in memory"
            raise TooLarge("limit_exceeded", self._describe("max_unpacked_bytes", finding))

    def check_columns(self, count: int) -> None:
        self._check("max_columns", count, f"The data has {count:,} columns")

    def check_keys(self, count: int, column: str) -> None:
        """Each key of a keyed column takes the room of a column."""
        self._check("max_columns", count, f"The column has {count:,} distinct keys", column=column)

    def check_sequence(self, length: int, column: str) -> None:
        finding = f"A sequence has {length:,} steps"
        self._check("max_sequence_length", length, finding, column=column)

    def check_layers(self, count: int) -> None:
        self._check("max_layers", count, f"The network has {count:,} layers", field="network")

    def check_parameters(self, count: int) -> None:
        finding = f"The network has {count:,} parameters"
        self._check("max_parameters", count, finding, field="network")

    def check_arena(self, size: int) -> None:
        finding = f"Training this network at this batch size needs {size:,} bytes"
        self._check("max_arena_bytes", size, finding, field="network")

    def check_explaining(self, rows: int, steps_each: int) -> None:
        if rows * steps_each > self.max_explain_steps:
            finding = f"Explaining {rows:,} rows takes {rows * steps_each:,} steps"
            advice = f" That allows {self.max_explain_steps // steps_each:,} rows at once."
            detail = self._describe("max_explain_steps", finding) + advice
            raise TooLarge("limit_exceeded", detail, field="explain")

    def check_queue(self, depth: int) -> None:
        """`depth` includes the jobs that are asking to join."""
        if depth > self.max_queued_jobs:
            detail = (
                f"The queue would hold {depth:,} jobs, and the limit is {self.max_queued_jobs:,} "
                "(EPOCHAL_MAX_QUEUED_JOBS). Try again when some have run, or cancel some."
            )
            raise Problem("queue_full", detail)

    def _check(
        self,
        name: str,
        amount: int,
        finding: str,
        field: str | None = None,
        column: str | None = None,
    ) -> None:
        if amount > getattr(self, name):
            detail = self._describe(name, finding)
            raise Problem("limit_exceeded", detail, field=field, column=column)

    def _describe(self, name: str, finding: str) -> str:
        return f"{finding}, and the limit is {getattr(self, name):,} (EPOCHAL_{name.upper()})."


def too_little_memory() -> Problem:
    detail = (
        "This needs more memory than the limit (EPOCHAL_MAX_UNPACKED_BYTES), or than the server "
        "has. Send less at once."
    )
    return TooLarge("limit_exceeded", detail)
