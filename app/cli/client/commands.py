"""What the client commands take. Each imports its work when it runs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from epochal.app.cli.client.options import (
    DEFAULT_URL,
    AsJson,
    Dataset,
    DateFormat,
    Decimal,
    Encoding,
    Force,
    HeaderRow,
    Job,
    Limit,
    Missing,
    Model,
    Name,
    Output,
    Promote,
    Separator,
    Sheet,
    Url,
    file_argument,
    reading_options,
)
from epochal.interface import ExportFormat

commands = typer.Typer()

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]


@commands.command()
def train(
    context: typer.Context,
    files: Annotated[
        list[Path] | None, file_argument("The table to learn from, several to read as one")
    ] = None,
    target: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="What to predict. Can be repeated.")
    ] = None,
    name: Name = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Leave it out. Can be repeated.")
    ] = None,
    task: Annotated[
        Literal["classification", "regression"] | None,
        typer.Option(help="[default: from the target]"),
    ] = None,
    weight: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="It says how much each row counts.")
    ] = None,
    positive: Annotated[
        str | None, typer.Option(metavar="CLASS", help="Of two, the one that matters.")
    ] = None,
    threshold: Annotated[
        str | None,
        typer.Option(
            metavar="AIM",
            help="A probability, recall=0.9, precision=0.8, or cost=1:20 for the prices of a "
            "false positive and a false negative.",
        ),
    ] = None,
    time: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Forecast the target along this column.")
    ] = None,
    horizon: Annotated[
        int | None, typer.Option(metavar="STEPS", help="How many steps to forecast.")
    ] = None,
    series: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="It tells several series apart.")
    ] = None,
    known: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A forecast knows its future. Can be repeated."),
    ] = None,
    missing_steps: Annotated[
        Literal["interpolate", "zero", "closed"] | None,
        typer.Option(help="What a step without a row means.  [default: from the data]"),
    ] = None,
    folds: Annotated[int | None, typer.Option(metavar="K", help="Cross-validate as well.")] = None,
    from_model: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Go on training this model.")
    ] = None,
    promote: Promote = False,
    force: Force = False,
    metadata: Annotated[
        str | None, typer.Option(metavar="JSON", help="Your own notes, kept with the model.")
    ] = None,
    spec: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            dir_okay=False,
            metavar="FILE",
            help="A job as JSON, with any field of POST /jobs. Options are laid over it.",
        ),
    ] = None,
    detach: Annotated[
        bool, typer.Option("--detach", help="Print the job's id, and do not wait for it.")
    ] = False,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    header: HeaderRow = None,
    separator: Separator = None,
    missing: Missing = None,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Upload a table, train a model on it and show how good it is."""
    from epochal.app.cli.client import jobs, service, training

    fields = {
        "target": target[0] if target and len(target) == 1 else target,
        "name": name,
        "ignore": ignore,
        "task": task,
        "weight": weight,
        "positive": positive,
        "forecast": {
            "time": time,
            "horizon": horizon,
            "series": series,
            "known": known or None,
            "missing": missing_steps,
        },
        "folds": folds,
        "from_model": from_model,
        "promote": {"force": True} if force else promote or None,
    }
    reading = reading_options(context)
    with service.connected(url, as_json) as client:
        files = files or []
        fields["threshold"] = training.parse_threshold(threshold)
        fields["metadata"] = training.parse_metadata(metadata)
        job = training.submit(client, training.job_request(spec, fields, files), files, reading)
        if detach:
            jobs.leave(client, job, as_json)
        else:
            jobs.follow(client, job, as_json, files[-1] if files else None, reading)


@commands.command()
def predict(
    context: typer.Context,
    model: Model,
    file: Annotated[
        Path | None, file_argument("The rows to answer for. A forecast needs none")
    ] = None,
    dataset: Dataset = None,
    output: Output = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Copy it. Can be repeated.  [default: id columns]"),
    ] = None,
    on_error: Annotated[
        Literal["refuse", "report"] | None,
        typer.Option(help="report gives a bad row an error in its own line.  [default: refuse]"),
    ] = None,
    interval: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Add bounds that hold this share of true values."),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add each column's share of each answer.")
    ] = False,
    layer: Annotated[
        str | None, typer.Option(metavar="NAME", help="Add the output of this layer.")
    ] = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    header: HeaderRow = None,
    separator: Separator = None,
    missing: Missing = None,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Print a model's answers for the rows of a file, as CSV."""
    from epochal.app.cli.client import downloads, service

    options = reading_options(context)
    options |= {"interval": interval, "explain": explain or None, "layer": layer}
    options |= {"dataset": dataset, "keep": keep or None, "on_error": on_error}
    with service.connected(url, as_json) as client:
        downloads.predict(client, model, file, options, output, as_json)


@commands.command()
def evaluate(
    context: typer.Context,
    model: Model,
    file: Annotated[Path, file_argument("Rows that have their targets")],
    decimal: Decimal = None,
    date_format: DateFormat = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    header: HeaderRow = None,
    separator: Separator = None,
    missing: Missing = None,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Score a model on a file."""
    from epochal.app.cli.client import models, service

    reading = reading_options(context)
    with service.connected(url, as_json) as client:
        models.evaluate(client, model, file, reading, as_json)


@commands.command("drift")
def show_drift(
    context: typer.Context,
    model: Model,
    file: Annotated[Path | None, file_argument("Rows to compare in place of its traffic")] = None,
    dataset: Dataset = None,
    hours: Annotated[int | None, typer.Option(help="Of traffic.  [default: 24]")] = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    header: HeaderRow = None,
    separator: Separator = None,
    missing: Missing = None,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Show the columns in which a model's recent traffic, or a file, differs from its training."""
    from epochal.app.cli.client import drift, service

    options = reading_options(context) | {"dataset": dataset, "hours": hours}
    with service.connected(url, as_json) as client:
        drift.show(client, model, file, options, as_json)


@commands.command("jobs")
def list_jobs(
    status: Annotated[Status | None, typer.Option(help="Only these.")] = None,
    limit: Limit = 20,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
) -> None:
    """List jobs, newest first."""
    from epochal.app.cli.client import jobs, service

    with service.connected(url, as_json) as client:
        jobs.show_list(client, status, limit, as_json)


@commands.command()
def follow(job: Job, as_json: AsJson = False, url: Url = DEFAULT_URL) -> None:
    """Watch a job until it ends, and show its result."""
    from epochal.app.cli.client import jobs, service

    with service.connected(url, as_json) as client:
        jobs.follow(client, client.job(job), as_json)


@commands.command()
def cancel(job: Job, as_json: AsJson = False, url: Url = DEFAULT_URL) -> None:
    """Stop a job."""
    from epochal.app.cli.client import jobs, service

    with service.connected(url, as_json) as client:
        jobs.cancel(client, job, as_json)


@commands.command("models")
def list_models(
    name: Annotated[str | None, typer.Option(help="Only this name's versions.")] = None,
    limit: Limit = 20,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
) -> None:
    """List models, newest first."""
    from epochal.app.cli.client import models, service

    with service.connected(url, as_json) as client:
        models.show_list(client, name, limit, as_json)


@commands.command("promote")
def promote_model(
    model: Model, force: Force = False, as_json: AsJson = False, url: Url = DEFAULT_URL
) -> None:
    """Make a version the one that its name serves, or roll back."""
    from epochal.app.cli.client import models, service

    with service.connected(url, as_json) as client:
        models.promote(client, model, force, as_json)


@commands.command("held-out")
def held_out(
    job: Job, output: Output = None, as_json: AsJson = False, url: Url = DEFAULT_URL
) -> None:
    """Print the answers for the rows that a job held out, as CSV."""
    from epochal.app.cli.client import downloads, service

    with service.connected(url, as_json) as client:
        downloads.held_out(client, job, output, as_json)


@commands.command()
def export(
    model: Model,
    format: Annotated[
        ExportFormat | None, typer.Option(help="[default: by the ending of --output, else json]")
    ] = None,
    output: Output = None,
    url: Url = DEFAULT_URL,
) -> None:
    """Write a model as JSON, ONNX or JavaScript."""
    from epochal.app.cli.client import downloads, service

    with service.connected(url) as client:
        downloads.export(client, model, format, output)


@commands.command("import")
def import_model(
    file: Annotated[Path, file_argument("A model as Epochal's or brain.js's JSON")],
    name: Name = None,
    promote: Promote = False,
    force: Force = False,
    as_written: Annotated[
        bool, typer.Option("--as-written", help="Keep leaky-relu from brain.js's GPU class.")
    ] = False,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Store a model that Epochal or brain.js has exported."""
    from epochal.app.cli.client import models, service

    with service.connected(url, as_json) as client:
        options = {"promote": promote or force, "force": force, "as_written": as_written}
        models.store(client, file, name, options, as_json)


@commands.command()
def delete(
    ids: Annotated[
        list[str],
        typer.Argument(metavar="ID", help="Of a dataset, job, sweep or model, or name:version."),
    ],
    url: Url = DEFAULT_URL,
) -> None:
    """Delete datasets, jobs, sweeps or models."""
    from epochal.app.cli.client import deleting, service

    with service.connected(url) as client:
        deleting.delete(client, ids)


@commands.command()
def prune(
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Such as 12h, 30d or 8w.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would go.")] = False,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Delete what is old, and neither serves nor is in use."""
    from epochal.app.cli.client import deleting, service

    with service.connected(url, as_json) as client:
        deleting.prune(client, older_than, dry_run, as_json)
