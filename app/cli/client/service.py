"""The library's client, reporting to a terminal. What goes wrong leaves as an exit code."""

import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from epochal.app.cli.client import terminal
from epochal.app.cli.client.failure import Exit, Failure
from epochal.app.cli.client.options import STANDARD_STREAM
from epochal.client.client import Client
from epochal.client.connection import InvalidArgument, Refusal, ServiceUnavailable, default_url
from epochal.interface import Data, Json
from epochal.problems import Problem

FIRST_LOG_SECONDS, LOG_SECONDS = 1, 10


class Service(Client):
    """A pipe gets a plain line now and then, in place of the bar."""

    def __init__(self, url: str) -> None:
        super().__init__(url, progress=terminal.chatter.is_interactive)
        self._url = url
        self._log_at = time.monotonic() + FIRST_LOG_SECONDS

    def command(self, name: str, *arguments: str, **options: str | list[str] | None) -> str:
        """A line to paste into a shell, which reaches this same service."""
        if self._url != default_url():
            options["url"] = self.address
        flags = [
            f"--{option.replace('_', '-')}={value}"
            for option, given in options.items()
            for value in (given if isinstance(given, list | tuple) else [given])
            if value is not None
        ]
        if any(argument.startswith("-") for argument in arguments):
            return shlex.join(["epochal", name, *flags, "--", *arguments])
        return shlex.join(["epochal", name, *arguments, *flags])

    def warn(self, warnings: list[Json]) -> None:
        # The result says how to promote a version, in this command's own terms.
        terminal.warn(warning for warning in warnings if warning["code"] != "not_serving")

    def _report_dataset(self, dataset: Json) -> None:
        terminal.say(f"Read {dataset['rows']:,} rows and {len(dataset['columns']):,} columns.")
        super()._report_dataset(dataset)

    def _report_outage(self, message: str) -> None:
        terminal.say(message)

    def _wants_status(self) -> bool:
        return time.monotonic() >= self._log_at

    def _report_status(self, status: str) -> None:
        terminal.say(status)
        self._log_at = time.monotonic() + LOG_SECONDS


def data_of(file: Path) -> Data:
    return sys.stdin.buffer if file == STANDARD_STREAM else file


@contextmanager
def connected(url: str, as_json: bool = False) -> Iterator[Service]:
    """The frame of every client command: a failure becomes one line and an exit code."""
    try:
        with Service(url) as service:
            yield service
        return
    except Failure as error:
        failure = error
    except Problem as problem:
        if as_json and isinstance(problem, Refusal) and problem.body:
            terminal.show_json(problem.body)
        codes = {ServiceUnavailable: Exit.NO_SERVICE, InvalidArgument: Exit.USAGE}
        exit_code = next((codes[kind] for kind in codes if isinstance(problem, kind)), Exit.REFUSED)
        failure = Failure(exit_code, terminal.in_our_terms(problem.detail))
    except BrokenPipeError:  # as after `| head`, which typer ends quietly
        raise
    except OSError as error:
        failure = Failure(Exit.USAGE, f"{error.filename or 'A file'}: {error.strerror}.")
    except UnicodeEncodeError:
        failure = Failure(Exit.USAGE, "An argument is not valid UTF-8.")
    terminal.say(str(failure), "epochal:", "bold red")
    raise typer.Exit(failure.exit_code)
