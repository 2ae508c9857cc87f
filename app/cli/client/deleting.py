"""Deleting by id, and by age."""

from epochal.app.cli.client import terminal
from epochal.app.cli.client.service import Service

_KINDS = ("models", "sweeps", "jobs", "datasets")


def delete(service: Service, references: list[str]) -> None:
    for reference in references:
        service.delete(reference)
        terminal.show(f"{reference} is deleted")


def prune(service: Service, older_than: str, dry_run: bool, as_json: bool) -> None:
    pruned = service.prune(older_than, dry_run=dry_run)
    if as_json:
        terminal.show_json(pruned)
        return
    for kind in _KINDS:
        for id in pruned[kind]:
            terminal.show(id)
    counts = ", ".join(f"{kind} {len(pruned[kind]):,}" for kind in _KINDS)
    terminal.say(f"{'Would delete' if dry_run else 'Deleted'}: {counts}.")
