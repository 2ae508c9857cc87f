"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from epochal.interface import Json

DEFAULT_URL = "http://127.0.0.1:8000"
STANDARD_STREAM = Path("-")


def file_argument(description: str) -> typer.models.ArgumentInfo:
    argument: typer.models.ArgumentInfo = typer.Argument(
        metavar="FILE",
        exists=True,
        dir_okay=False,
        allow_dash=True,
        help=f"{description}, or - for standard input.",
    )
    return argument


def reading_options(context: typer.Context) -> Json:
    names = ("decimal", "date_format", "encoding", "sheet", "header", "separator", "missing")
    return {name: context.params[name] for name in names if context.params[name]}


Url = Annotated[
    str, typer.Option("--url", metavar="URL", envvar="EPOCHAL_URL", help="The service.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the service's answer as JSON.")]
Limit = Annotated[int, typer.Option(min=1, help="How many to list.")]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", dir_okay=False, help="The file to write.")
]
Promote = Annotated[
    bool, typer.Option("--promote", help="Serve this version even if the name has another.")
]
Force = Annotated[
    bool, typer.Option("--force", help="Promote it even if the serving version has other columns.")
]
Name = Annotated[str | None, typer.Option(help="The model becomes this name's next version.")]
Model = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="An id, a name (its serving version) or name:version."),
]
Job = Annotated[str, typer.Argument(metavar="JOB", help="A job's id.")]
Dataset = Annotated[
    str | None, typer.Option(metavar="ID", help="A stored dataset, in place of FILE.")
]

Decimal = Annotated[Literal[".", ","] | None, typer.Option(help="The file's decimal mark.")]
DateFormat = Annotated[str | None, typer.Option(help="The file's dates, as in %d/%m/%Y.")]
Encoding = Annotated[str | None, typer.Option(help="The file's encoding, such as cp1250.")]
Sheet = Annotated[str | None, typer.Option(help="The workbook's sheet.")]


HeaderRow = Annotated[str | None, typer.Option(metavar="ROW", help="The header's row, or none.")]
Separator = Annotated[str | None, typer.Option(help="A sign between fields, tab or space.")]
Missing = Annotated[
    list[str] | None, typer.Option(metavar="TEXT", help="It means a gap. Can be repeated.")
]
