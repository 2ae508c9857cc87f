"""Following, listing and cancelling jobs."""

from pathlib import Path

from epochal.app.cli.client import reports, terminal
from epochal.app.cli.client.failure import Exit, Failure
from epochal.app.cli.client.service import Service
from epochal.client.connection import ServiceUnavailable
from epochal.interface import Json


def follow(
    service: Service,
    job: Json,
    as_json: bool,
    file: Path | None = None,
    reading: Json | None = None,
) -> None:
    """`file` and `reading` are what it trains on, for the command that is suggested at the end."""
    try:
        terminal.say(f"Following {job['id']}")
        job = service.wait(job)
    except KeyboardInterrupt:
        _say_how_to_go_on(service, job)
        raise Failure(Exit.INTERRUPTED, "Interrupted. The job goes on.") from None
    except ServiceUnavailable:
        _say_how_to_go_on(service, job)
        raise
    if as_json:
        terminal.show_json(job)
    if job["status"] == "failed":
        detail = terminal.in_our_terms(job["error"]["detail"])
        raise Failure(Exit.JOB_FAILED, f"The job failed. {detail}")
    if job["status"] == "cancelled":
        raise Failure(Exit.JOB_CANCELLED, "The job was cancelled.")
    if not as_json:
        _show_result(service, job, file, reading or {})


def leave(service: Service, job: Json, as_json: bool) -> None:
    terminal.warn(job["warnings"])
    if as_json:
        terminal.show_json(job)
    else:
        terminal.show(job["id"])
        _say_how_to_go_on(service, job)


def cancel(service: Service, job_id: str, as_json: bool) -> None:
    job = service.cancel(job_id)
    if as_json:
        terminal.show_json(job)
    if job["status"] != "cancelled":
        raise Failure(Exit.REFUSED, f"The job has already {job['status']}.")
    if not as_json:
        terminal.show(f"{job['id']} is cancelled")


def show_list(service: Service, status: str | None, limit: int, as_json: bool) -> None:
    def row(job: Json) -> list[object]:
        return [
            job["id"],
            job["status"],
            job["spec"].get("name"),
            "{epoch}/{epochs}".format_map(job["progress"]),
            job["error"]["code"] if job["error"] else reports.headline(job["metrics"]),
            reports.local_time(job["created_at"]),
        ]

    page = service.newest("/jobs", limit, status=status)
    if as_json:
        terminal.show_json(page)
    else:
        reports.show_page(page, ["job", "status", "name", "epoch", "result", "created"], row)


def _show_result(service: Service, job: Json, file: Path | None, reading: Json) -> None:
    metrics = job["metrics"]
    model = job["model_id"] and service.retry_on_outage(
        lambda: service.model(job["model_id"]).summary
    )
    title = f"Trained {reports.reference(model)}." if model else "Its model has been deleted."
    if headline := metrics.get("headline"):
        terminal.show(title, "bold")
        terminal.show(reports.rows_of(headline, metrics[headline]), "bold")
        reports.show_metrics(metrics[headline], is_forecast=False)
        terminal.show()
        title = f"On {metrics['validation_rows']:,} rows held out at random:"
    elif job["spec"].get("forecast"):
        title += " On the end of each series:"
    elif rows := metrics.get("validation_rows"):
        title += f" On {rows:,} held-out rows:"
    terminal.show(title, "bold")
    reports.show_metrics(metrics, is_forecast=bool(job["spec"].get("forecast")))
    for name in ("later_rows", "new_groups"):
        if name in metrics and name != headline:
            terminal.show(
                f"{reports.rows_of(name, metrics[name])} {reports.headline(metrics[name])}"
            )
    if folds := metrics.get("folds"):
        terminal.show()
        scores = ([name, mean, folds["std"][name]] for name, mean in folds["mean"].items())
        terminal.show_table([f"{folds['k']} folds", "mean", "deviation"], scores)
    if not model:
        return
    reference = model["name"] if model["serving"] else reports.reference(model)
    reports.say_if_not_serving(service, model)
    rows_file = str(file) if file and file.is_file() else "FILE"
    command = service.command("predict", reference, rows_file, **reading)
    terminal.show()
    terminal.show(
        f"Next: {service.command('predict', reference) if model['forecaster'] else command}"
    )


def _say_how_to_go_on(service: Service, job: Json) -> None:
    terminal.say(service.command("follow", job["id"]), "To follow it:", "bold")
    terminal.say(service.command("cancel", job["id"]), "To cancel it:", "bold")
