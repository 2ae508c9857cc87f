"""What a user may say about a file, and what was decided about it."""

from typing import Literal

from pydantic import BaseModel, Field

Decimal = Literal[".", ","]
Format = Literal["csv", "xlsx", "parquet", "json", "jsonl", "npz"]


class ReadOptions(BaseModel, frozen=True, extra="forbid"):
    decimal: Decimal | None = Field(None, description="The decimal mark of numbers.")
    date_format: str | None = Field(
        None, max_length=100, description="A strftime pattern, such as `%d/%m/%Y`."
    )
    encoding: str | None = Field(None, max_length=100, description="Such as `cp1250`.")
    sheet: str | None = Field(None, description="The name of a workbook's sheet.")


class Reading(BaseModel, frozen=True):
    """How a file was read."""

    format: Format
    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None
    skipped_rows: int = Field(0, description="Rows above the header.")
    decimal: Decimal | None = None


class Notation(BaseModel, frozen=True, extra="forbid"):
    """How one column writes its numbers or dates."""

    decimal: Decimal | None = None
    unit: str | None = None
    date_format: str | None = None
    zone: str | None = None  # as Arrow names it: Europe/Berlin, or +05:30


PLAIN = Notation()
