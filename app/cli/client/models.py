"""Listing, scoring, promoting and importing models."""

from pathlib import Path

from epochal.app.cli.client import reports, terminal
from epochal.app.cli.client.failure import Exit, Failure
from epochal.app.cli.client.service import Service, data_of
from epochal.interface import Json

MOST_LABELS_IN_MATRIX = 20
MOST_FEATURES = 10


def show_list(service: Service, name: str | None, limit: int, as_json: bool) -> None:
    def row(model: Json) -> list[object]:
        return [
            model["id"],
            model["name"] and reports.reference(model),
            "yes" if model["serving"] else "no",
            model["task"],
            reports.headline(model["metrics"]),
            reports.local_time(model["created_at"]),
        ]

    page = service.newest("/models", limit, name=name)
    if as_json:
        terminal.show_json(page)
    else:
        reports.show_page(page, ["model", "name", "serving", "task", "result", "created"], row)


def evaluate(service: Service, reference: str, file: Path, reading: Json, as_json: bool) -> None:
    model = service.model(reference).summary
    evaluation = service.model(model["id"]).evaluate(data_of(file), **reading)
    if as_json:
        terminal.show_json(evaluation)
        return
    terminal.show(f"{reports.reference(model)} on {evaluation['rows']:,} rows:", "bold")
    reports.show_metrics(evaluation["metrics"], is_forecast=bool(model["forecaster"]))
    matrix = evaluation["confusion_matrix"]
    if matrix and len(labels := matrix["labels"]) <= MOST_LABELS_IN_MATRIX:
        terminal.show()
        rows = ([label, *counts] for label, counts in zip(labels, matrix["counts"], strict=True))
        terminal.show_table(["actual \\ predicted", *labels], rows)
    if len(features := evaluation["feature_importance"] or []) > 1:
        terminal.show()
        largest = ([each["column"], each["importance"]] for each in features[:MOST_FEATURES])
        terminal.show_table(["column", "importance"], largest)


def promote(service: Service, reference: str, force: bool, as_json: bool) -> None:
    model = service.model(reference).summary
    if model["name"] is None:
        raise Failure(Exit.REFUSED, "This model has no name, so it is only asked for by its id.")
    if reference == model["name"]:
        message = f"Say which version is to serve, as in {reports.reference(model)!r}."
        raise Failure(Exit.USAGE, message)
    model = service.promote(model["name"], model["version"], force=force).summary
    if as_json:
        terminal.show_json(model)
    else:
        terminal.show(f"{reports.reference(model)} is serving")


def store(service: Service, file: Path, name: str | None, options: Json, as_json: bool) -> None:
    model = service.import_model(data_of(file), name, **options).summary
    if as_json:
        terminal.show_json(model)
    else:
        terminal.show(reports.reference(model))
        reports.say_if_not_serving(service, model)
