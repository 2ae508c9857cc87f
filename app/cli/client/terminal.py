"""Results go to standard output, and all else to standard error. Users' text stays text."""

import json
import re
import shlex
import sys
from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from epochal.interface import Json

results = Console(soft_wrap=True)
chatter = Console(soft_wrap=True, stderr=True)

# What a terminal would obey, and the marks that reverse the order of the text around them.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FIELDS_WITH_OPTIONS = (
    "decimal|date_format|encoding|sheet|header|separator|missing|"
    "target|task|ignore|folds|from_model|promote|force|as_written|url"
)
_FIELD = re.compile(rf"`\??({_FIELDS_WITH_OPTIONS})(?:=([^`]*))?`")


def visible(text: str) -> str:
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def in_our_terms(detail: str) -> str:
    """The service names its own fields: `date_format=%d %b` becomes `--date-format '%d %b'`."""

    def as_option(found: re.Match[str]) -> str:
        field, value = found.groups()
        values = [] if value in (None, "true") else [value]
        return f"`{shlex.join(['--' + field.replace('_', '-'), *values])}`"

    return _FIELD.sub(as_option, detail)


def say(message: str, label: str = "", style: str = "") -> None:
    chatter.print(Text.assemble((label and f"{label} ", style), visible(message)))


def warn(warnings: Iterable[Json]) -> None:
    for warning in warnings:
        say(in_our_terms(warning["detail"]), "warning:", "yellow")


def show(line: str = "", style: str = "") -> None:
    results.print(Text(visible(line), style))


def show_json(document: object) -> None:
    sys.stdout.write(json.dumps(document, indent=2) + "\n")


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """One line a row however narrow the terminal, since an id that is cut short is of no use."""
    table = [[visible(written(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    for at, row in enumerate(table):
        cells = (c + " " * (width - cell_len(c)) for c, width in zip(row, widths, strict=True))
        show("  ".join(cells).rstrip(), "" if at else "bold")


def written(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1000 <= abs(value) < 1e12 else f"{value:#.4g}"
    return "-" if value is None else str(value)
