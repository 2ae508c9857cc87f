"""Finding the rows that a model refuses, so that the others can be answered."""

import re
from collections.abc import Callable

import numpy as np

from epochal.memory import reserve, stop_if_abandoned
from epochal.problems import Cause, Problem, TooLarge
from epochal.tables.columns import Array
from epochal.tables.values import UnreadableCells

MOST_ATTEMPTS = 20_000
ROW_NUMBER = re.compile(r"^Row (\d+)")
_FEWEST_ROWS_TO_TRY = 64
_CAUSE_BYTES = 1000


def find_bad_rows(attempt: Callable[[Array], object], rows: Array) -> dict[int, Cause]:
    """`attempt` answers for some rows, or raises. Return why each bad one is refused.

    Unreadable cells are found a column at a time. Any other fault counts only once its row has
    failed alone, since a row may be blamed for differing from a bad neighbour.
    """
    causes: dict[int, Cause] = {}
    size = len(rows)
    for _ in range(MOST_ATTEMPTS):
        if not len(block := rows[:size]):
            return causes
        stop_if_abandoned()
        try:
            attempt(block)
        except UnreadableCells as cells:
            reserve(_CAUSE_BYTES * (len(causes) + len(cells.rows)), "The rows' errors")
            for at, problem in zip(cells.rows, cells.each(), strict=True):
                causes[int(block[at])] = without_row(problem)
            rows = np.delete(rows, cells.rows)
            continue
        except TooLarge:
            raise
        except Problem as problem:
            if len(block) > 1:
                size = max(1, problem.row - 1 if problem.row else len(block) // 2)
                continue
            causes[int(block[0])] = without_row(problem)
        rows, size = rows[len(block) :], max(_FEWEST_ROWS_TO_TRY, 2 * size)
    first = min(causes, default=None)
    example = "" if first is None else f" Row {first + 1}: {causes[first].detail}"
    raise Problem("too_many_bad_rows", f"Thousands of rows are bad. Mend the data.{example}")


def without_row(problem: Problem | Cause) -> Cause:
    """The error will stand in its row's own line."""
    detail = re.sub(r"^Row \d+( \(line \d+\))?", "The row", problem.detail)
    return Cause(
        code=problem.code,
        detail=detail.replace("The row, column", "Column", 1),
        column=problem.column,
    )
