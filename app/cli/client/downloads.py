"""Answers that are files: predictions and exported models. They pass through in pieces."""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryFile

import httpx

from epochal.app.cli.client import terminal
from epochal.app.cli.client.failure import Exit, Failure
from epochal.app.cli.client.options import STANDARD_STREAM
from epochal.app.cli.client.service import Service, data_of
from epochal.client.connection import path_of
from epochal.interface import Json, format_of


def predict(
    service: Service,
    model: str,
    file: Path | None,
    options: Json,
    output: Path | None,
    as_json: bool,
) -> None:
    if file is not None and options["dataset"] is not None:
        raise Failure(Exit.USAGE, "Name the FILE to answer for, or else a --dataset.")
    if file and output and output.is_file() and file.is_file() and output.samefile(file):
        raise Failure(Exit.USAGE, "The answers would replace the rows. Choose another --output.")
    media_type = "application/json" if as_json else "text/csv"
    with service.model(model).answering(file and data_of(file), media_type, **options) as response:
        _write(response, output)
    if codes := response.headers.get("Epochal-Warnings"):
        terminal.say(f"{codes}. With --json, the answer has the details.", "warning:", "yellow")


def held_out(service: Service, job: str, output: Path | None, as_json: bool) -> None:
    headers = {"Accept": "application/json" if as_json else "text/csv"}
    with service.stream("GET", path_of("jobs", job, "held_out"), headers=headers) as response:
        _write(response, output)


def export(service: Service, model: str, format: str | None, output: Path | None) -> None:
    format = format or (format_of(output) if output else "json")
    if output is None and sys.stdout.isatty():
        raise Failure(Exit.USAGE, "Name the file to write with --output, or pipe the model on.")
    with service.model(model).exporting(format) as response:
        _write(response, output)


def _write(response: httpx.Response, output: Path | None) -> None:
    if output and output != STANDARD_STREAM:
        # The file is opened only once all has come, so that a broken download leaves it as it was.
        with TemporaryFile() as whole:
            whole.writelines(response.iter_bytes())
            whole.seek(0)
            with output.open("wb") as target:
                shutil.copyfileobj(whole, target)
        terminal.say(f"Wrote {output}")
    elif sys.stdout.isatty():
        sys.stdout.writelines(f"{terminal.visible(line)}\n" for line in response.iter_lines())
    else:
        sys.stdout.buffer.writelines(response.iter_bytes())
        sys.stdout.buffer.flush()
