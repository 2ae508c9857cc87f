"""The `epochal` command. Each sub-command imports what it needs, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from epochal.app.cli.client.commands import commands

main = typer.Typer(
    help="Train neural networks and serve them. Settings are EPOCHAL_* environment variables.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
main.add_typer(commands)

DataDir = Annotated[
    Path | None,
    typer.Option(help="The folder of the SQLite database.  [default: ./epochal-data]"),
]


@main.command()
def serve(
    host: Annotated[
        str, typer.Option(help="Any address but loopback needs EPOCHAL_API_KEY.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    data_dir: DataDir = None,
    workers: Annotated[int, typer.Option(min=0, help="Worker processes to keep running.")] = 1,
) -> None:
    """Run the API and its workers."""
    from epochal.app.cli.lifecycle import service_process

    with service_process(data_dir) as (settings, stopping):
        from epochal.app.cli.server import run_server

        run_server(settings, host, port, workers, stopping)


@main.command()
def worker(
    device: Annotated[
        Literal["auto", "cpu", "cuda"], typer.Option(help="auto uses a GPU if one is free.")
    ] = "auto",
    threads: Annotated[
        int | None, typer.Option(min=1, help="Cores to train on.  [default: all]")
    ] = None,
    data_dir: DataDir = None,
    supervised: Annotated[tuple[int, int] | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run one worker, on any machine that reaches the database."""
    from epochal.app.cli.lifecycle import service_process, stop_with_parent

    with service_process(data_dir) as (settings, stopping):
        if supervised:
            stop_with_parent(stopping)
        from epochal.app.memory.ledger import Ledger
        from epochal.workers.process import work
        from gpu_engine import GpuLost

        try:
            work(settings, device, threads, stopping, Ledger(*supervised) if supervised else None)
        except GpuLost as error:
            sys.exit(f"epochal: the GPU failed, and only a new worker can use it again: {error}")


@main.command()
def doctor(
    gpu: Annotated[
        int | None, typer.Option(min=0, help="The GPU to check.  [default: the first]")
    ] = None,
    data_dir: DataDir = None,
) -> None:
    """Check this machine, its GPU, the database and Redis."""
    from epochal.app.cli.doctor import examine
    from epochal.app.cli.lifecycle import configured

    with configured(data_dir) as settings:
        examine(settings, gpu)


@main.command()
def worker_health(data_dir: DataDir = None) -> None:
    """Succeed if a worker on this machine counts as alive."""
    from epochal.app.cli.health import require_live_worker
    from epochal.app.cli.lifecycle import service_process

    with service_process(data_dir) as (settings, _):
        require_live_worker(settings)
