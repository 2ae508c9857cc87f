"""Showing which columns have drifted."""

from pathlib import Path

from epochal.app.cli.client import terminal
from epochal.app.cli.client.service import Service, data_of
from epochal.interface import Json


def show(service: Service, reference: str, file: Path | None, options: Json, as_json: bool) -> None:
    drift = service.model(reference).drift(file and data_of(file), **options)
    if as_json:
        terminal.show_json(drift)
        return
    drifted = [column for column in drift["columns"] if column["drifted"]]
    if not drift["rows"]:
        terminal.show("The model has not been asked lately.")
        return
    share = f"{len(drifted)} of {len(drift['columns'])} columns"
    terminal.show(f"In {drift['rows']:,} rows, {share} have drifted.")
    if drifted:
        rows = ([column["column"], column["score"], column["detail"]] for column in drifted)
        terminal.show_table(["column", "score", "largest change"], rows)
