"""The service's answers as tables for people."""

from collections.abc import Callable
from datetime import datetime

from epochal.app.cli.client import terminal
from epochal.app.cli.client.service import Service
from epochal.interface import Json


def reference(model: Json) -> str:
    return f"{model['name']}:{model['version']}" if model["name"] else str(model["id"])


def local_time(timestamp: str) -> str:
    return datetime.fromisoformat(timestamp).astimezone().strftime("%Y-%m-%d %H:%M")


def headline(metrics: Json | None) -> str | None:
    """The one figure that stands for a model in a list."""
    if metrics and (split := metrics.get("headline")):
        return f"{headline(metrics[split])} on {split.replace('_', ' ')}"
    for name in ("accuracy", "mase", "pinball_loss", "rmse", "error"):
        if metrics and metrics.get(name) is not None:
            return f"{name} {terminal.written(metrics[name])}"
    return None


def show_metrics(metrics: Json, is_forecast: bool) -> None:
    if not (baseline := metrics.get("baseline")):
        terminal.show(f"training error {terminal.written(metrics.get('error'))}")
        return
    header = ["", "model", "seasonal-naive guess" if is_forecast else "constant guess"]
    terminal.show_table(header, ([name, metrics[name], baseline[name]] for name in baseline))
    if threshold := metrics.get("threshold"):
        terminal.show(f"threshold {terminal.written(threshold)}")


def rows_of(extra_split: str, metrics: Json) -> str:
    rows = "latest rows by" if extra_split == "later_rows" else "rows with a new"
    return f"On {metrics['test_rows']:,} {rows} {metrics['column']!r}:"


def show_page(page: Json, header: list[str], row: Callable[[Json], list[object]]) -> None:
    terminal.show_table(header, map(row, page["items"]))
    if page["next"]:
        terminal.say("There are older ones: raise --limit.")


def say_if_not_serving(service: Service, model: Json) -> None:
    if model["name"] and not model["serving"]:
        label = "Another version is serving. To serve this one:"
        terminal.say(service.command("promote", reference(model)), label, "yellow")
