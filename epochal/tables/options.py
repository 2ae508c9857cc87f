"""What a user may say about a file, and what was decided about it."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, field_validator

MOST_TITLE_ROWS = 100_000

Decimal = Literal[".", ","]
Format = Literal["csv", "xlsx", "parquet", "json", "jsonl", "npz"]


class ReadOptions(BaseModel, frozen=True, extra="forbid"):
    decimal: Decimal | None = Field(None, description="The decimal mark of numbers.")
    date_format: str | None = Field(
        None, max_length=100, description="A strftime pattern, such as `%d/%m/%Y`."
    )
    encoding: str | None = Field(None, max_length=100, description="Such as `cp1250`.")
    sheet: str | None = Field(None, description="The name of a workbook's sheet.")
    header: Annotated[int, Field(ge=1, le=MOST_TITLE_ROWS)] | Literal["none"] | None = Field(
        None, description="The header's row number, from 1, or `none`."
    )
    separator: str | None = Field(
        None,
        pattern=r"^([\t !#-/:-@\[-`{-~]|tab|space|\\t)$",
        description="A sign, `tab` or `space`.",
    )
    missing: list[str] = Field([], max_length=100, description="Further texts that mean a gap.")

    @field_validator("missing", mode="before")
    @classmethod
    def _as_texts(cls, given: Any) -> Any:
        listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
        return [str(each) for each in listed]


class Reading(BaseModel, frozen=True):
    """How a file was read."""

    format: Format
    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None
    skipped_rows: int = Field(0, description="Rows above the header.")
    decimal: Decimal | None = None


class Notation(BaseModel, frozen=True, extra="forbid"):
    """How one column was written. A model keeps this, and reads later cells by it."""

    decimal: Decimal | None = None
    unit: str | None = None
    flags: tuple[str, ...] = Field(
        (), description="Letters that may follow a number, as in 12.3 p."
    )
    clock: bool = Field(False, description="The numbers are seconds, and may be written as 2:01.")
    binary: bool = Field(False, description="The numbers are 0 or 1, which true or false can say.")
    date_format: str | None = None
    first_year: int | None = Field(None, description="The earliest that two digits can mean.")
    zone: str | None = Field(None, description="As Arrow names it: Europe/Berlin, or +05:30.")
    offsets: tuple[int, ...] | None = Field(
        None,
        description="The times' seconds ahead of UTC, commonest first. Times are clock times or, "
        "if this is null, turned into UTC.",
    )
    gaps: tuple[str, ...] = Field((), description="Texts that were taken for gaps.")
    missing: tuple[str, ...] = Field((), description="Texts that the user declared to be gaps.")

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


PLAIN = Notation()
