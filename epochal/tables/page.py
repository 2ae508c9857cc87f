"""What prediction needs to know of a page of rows, beside its cells."""

from pydantic import BaseModel, Field

from epochal.problems import Cause, Problem

MOST_FAULTS = 10_000


class Page(BaseModel, frozen=True):
    first_place: int | None = Field(None, description="The row under the header, blank or not.")
    faults: dict[int, Cause] = Field({}, description="Rows that could not be read, by place.")

    def refuse_faults(self) -> None:
        if self.faults:
            raise Problem(**self.faults[min(self.faults)].model_dump())
