"""A job's progress: a bar on a terminal, and a line now and then anywhere else."""

import time
from datetime import timedelta

from rich.progress import BarColumn, Progress, TextColumn

from epochal.app.cli.client import terminal
from epochal.app.cli.client.failure import Json
from epochal.app.cli.client.service import Service, path_of, patiently

UNFINISHED = ("queued", "running")
BAR_SECONDS = 0.5
FIRST_LOG_SECONDS, LOG_SECONDS = 1, 10
SILENCE_SECONDS = 60  # after which a connection counts as lost


def watch(service: Service, job: Json) -> Json:
    """Show the job and its warnings until it has ended, and return it as it then is."""
    path = path_of("jobs", job["id"])
    is_live = terminal.chatter.is_interactive
    bar = Progress(
        BarColumn(bar_width=20),
        TextColumn("{task.description}", markup=False),
        console=terminal.chatter,
        transient=True,
        redirect_stdout=False,
        disable=not is_live,
    )
    task = bar.add_task("queued", total=None)
    warned: list[Json] = []
    log_at = time.monotonic() + FIRST_LOG_SECONDS

    def get(path: str, **query: object) -> Json:
        return patiently(lambda: service.call("GET", path, query, timeout=SILENCE_SECONDS))

    with bar:
        while True:
            news = [warning for warning in job["warnings"] if warning not in warned]
            # The result says how to promote a version, in this command's own terms.
            terminal.warn(warning for warning in news if warning["code"] != "not_serving")
            warned += news
            if job["status"] not in UNFINISHED:
                return job
            if is_live or time.monotonic() >= log_at:
                line = _describe(job, get(f"{path}/curve", max_points=2)["points"])
                done, total = job["progress"]["epoch"], job["progress"]["epochs"]
                bar.update(task, description=line, completed=done, total=total or None)
                if not is_live:
                    terminal.say(line)
                    log_at = time.monotonic() + LOG_SECONDS
            job = get(path, wait=BAR_SECONDS)


def _describe(job: Json, points: list[Json]) -> str:
    progress = job["progress"]
    if job["status"] == "queued":
        return "queued"
    if progress.get("folds") and progress["folds_done"] < progress["folds"]:
        return f"{progress['folds_done']} of {progress['folds']} folds done"
    if not points:
        return "preparing"
    parts = [f"epoch {progress['epoch']:,}/{progress['epochs']:,}"]
    parts += [
        f"{name} {terminal.written(points[-1][name])}"
        for name in ("loss", "val_loss")
        if points[-1].get(name) is not None
    ]
    if progress["eta_s"] is not None:
        parts.append(f"{timedelta(seconds=round(progress['eta_s']))} left")
    return "  ".join(parts)
