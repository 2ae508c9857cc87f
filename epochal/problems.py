"""What can go wrong with a request or a job, in the user's terms."""

from pydantic import BaseModel


class Problem(Exception):
    """A refusal that the user can act on.

    `code` is stable and documented. `row` counts data rows from 1.
    """

    def __init__(
        self,
        code: str,
        detail: str,
        field: str | None = None,
        row: int | None = None,
        column: str | None = None,
    ) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail
        self.field = field
        self.row = row
        self.column = column

    def __str__(self) -> str:
        return self.detail


class TooLarge(Problem):
    """The data would need more memory than is allowed. Less of it at once may work."""


class Notice(BaseModel, frozen=True):
    """An entry of a `warnings` list: the work went ahead, but the user should know this."""

    code: str
    detail: str
    column: str | None = None


class Cause(BaseModel, from_attributes=True):
    """A `Problem` as data: a failed job's `error`, and the heart of every error response."""

    code: str
    detail: str
    field: str | None = None
    row: int | None = None
    column: str | None = None
