"""What is known of a file's notation, beyond a column's own cells."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from epochal.problems import Problem
from epochal.tables import dates
from epochal.tables.columns import Column, Scalars
from epochal.tables.options import Decimal, ReadOptions


class Ambiguous(Problem):
    """Cells that have two readings. Another column of the same file may settle which."""


@dataclass(frozen=True)
class Hints:
    """From the user, the file's other columns and its format."""

    options: ReadOptions = ReadOptions()  # noqa: RUF009 (immutable)
    decimal: Decimal | None = None
    date_format: str | None = None
    delimiter: str | None = None
    complete: bool = False  # the other columns have been heard

    def learn(self, columns: Iterable[Column]) -> Hints:
        """Add what all the columns that could be read agree on."""
        notations = [column.notation for column in columns if isinstance(column, Scalars)]
        marks = {notation.decimal for notation in notations} - {None}
        formats = {notation.date_format for notation in notations} - {None, dates.ISO}
        return replace(
            self,
            complete=True,
            decimal=marks.pop() if len(marks) == 1 else None,
            date_format=formats.pop() if len(formats) == 1 else None,
        )


def read_together(readers: Sequence[Callable[[Hints], Column]], hints: Hints) -> list[Column]:
    """Read each column, and the ambiguous ones again with what the others have shown."""
    columns: list[Column | None] = []
    for read in readers:
        try:
            columns.append(read(hints))
        except Ambiguous:
            columns.append(None)
    clear = [column for column in columns if column is not None]
    if len(clear) == len(columns):
        return clear
    hints = hints.learn(clear)
    pairs = zip(columns, readers, strict=True)
    return [read(hints) if column is None else column for column, read in pairs]
