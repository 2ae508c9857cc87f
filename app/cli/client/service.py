"""Calls to the service. Whatever goes wrong with one leaves as a `Failure`."""

import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
import typer
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

from epochal.app.cli.client import terminal
from epochal.app.cli.client.failure import Exit, Failure, Json
from epochal.app.cli.client.options import STANDARD_STREAM, default_url

CONNECT_SECONDS = 10
OUTAGE_SECONDS = 300
RETRY_SECONDS = 0.5
CHUNK_BYTES = 1 << 20
LARGEST_PAGE = 1000


class Service:
    def __init__(self, url: str) -> None:
        self._url = url
        self._http = httpx.Client(
            base_url=_parse_url(url),
            headers=_authorization(),
            # A large file can take the service any time to read.
            timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
            # No proxy can reach this machine's own service, so none is shown its data.
            mounts={f"all://{host}": None for host in ("127.0.0.1", "localhost", "[::1]")},
        )
        self._address = str(self._http.base_url.copy_with(userinfo=b"")).rstrip("/")

    @contextmanager
    def stream(
        self, method: str, path: str, query: Json | None = None, **request: Any
    ) -> Iterator[httpx.Response]:
        given = {name: value for name, value in (query or {}).items() if value is not None}
        try:
            with self._http.stream(method, path, params=given, **request) as response:
                if not response.is_success:
                    response.read()
                    raise self._refusal(response)
                yield response
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            message = (
                f"No service answers at {self._address} ({error}). Start one with "
                "`epochal serve`, or name another with --url or EPOCHAL_URL."
            )
            raise Failure(Exit.NO_SERVICE, message) from None
        except httpx.TransportError as error:
            message = f"The connection to {self._address} broke off: {error}"
            raise Failure(Exit.NO_SERVICE, message) from None

    def call(self, method: str, path: str, query: Json | None = None, **request: Any) -> Json:
        with self.stream(method, path, query, **request) as response:
            if not response.read():
                return {}
            if response.headers.get("content-type") != "application/json":
                raise self._refusal(response)
            answer: Json = response.json()
            return answer

    def newest(self, path: str, limit: int, **query: object) -> Json:
        """A list's first `limit` items, however many pages they fill."""
        items: list[Json] = []
        after = None
        while True:
            size = min(limit - len(items), LARGEST_PAGE)
            page = self.call("GET", path, {**query, "limit": size, "after": after})
            items += page["items"]
            after = page["next"]
            if after is None or len(items) == limit:
                return {"items": items, "next": after}

    def upload(self, file: Path, reading: Json) -> Json:
        with sending(file) as body:
            dataset = self.call("POST", "/datasets", file_query(file, reading), **body)
        terminal.say(f"Read {dataset['rows']:,} rows and {len(dataset['columns']):,} columns.")
        terminal.warn(dataset["warnings"])
        return dataset

    def command(self, name: str, *arguments: str, **options: str | None) -> str:
        """A line to paste into a shell, which reaches this same service."""
        if self._url != default_url():
            options["url"] = self._address
        flags = [
            f"--{option.replace('_', '-')}={value}"
            for option, value in options.items()
            if value is not None
        ]
        if any(argument.startswith("-") for argument in arguments):
            return shlex.join(["epochal", name, *flags, "--", *arguments])
        return shlex.join(["epochal", name, *arguments, *flags])

    def _refusal(self, response: httpx.Response) -> Failure:
        if response.headers.get("content-type") != "application/problem+json":
            message = (
                f"{self._address} answered {response.status_code} {response.reason_phrase}, and "
                "not as Epochal does. Check --url or EPOCHAL_URL."
            )
            return Failure(Exit.NO_SERVICE, message)
        problem = response.json()
        message = terminal.in_our_terms(problem["detail"])
        if problem["code"] == "unauthorized":
            message = f"The service at {self._address} needs its key in EPOCHAL_API_KEY."
        is_down = response.status_code == httpx.codes.SERVICE_UNAVAILABLE
        return Failure(Exit.NO_SERVICE if is_down else Exit.REFUSED, message, problem)


@contextmanager
def connected(url: str, as_json: bool = False) -> Iterator[Service]:
    """The frame of every client command: a failure becomes one line and an exit code."""
    try:
        yield Service(url)
        return
    except Failure as error:
        failure = error
    except BrokenPipeError:  # as after `| head`, which typer ends quietly
        raise
    except OSError as error:
        failure = Failure(Exit.USAGE, f"{error.filename or 'A file'}: {error.strerror}.")
    except UnicodeEncodeError:
        failure = Failure(Exit.USAGE, "An argument is not valid UTF-8.")
    if as_json and failure.problem:
        terminal.show_json(failure.problem)
    terminal.say(str(failure), "epochal:", "bold red")
    raise typer.Exit(failure.exit_code)


def patiently(call: Callable[[], Json]) -> Json:
    """Repeat a call that is safe to repeat, for as long as a restart of the service may take."""
    deadline = None
    while True:
        try:
            return call()
        except Failure as failure:
            if failure.exit_code != Exit.NO_SERVICE:
                raise
            if deadline is None:
                deadline = time.monotonic() + OUTAGE_SECONDS
                terminal.say(f"The service is away. Waiting up to {OUTAGE_SECONDS} s for it.")
            if time.monotonic() > deadline:
                raise
        time.sleep(RETRY_SECONDS)


@contextmanager
def sending(file: Path) -> Iterator[Json]:
    """The arguments of a request whose body is the file, which is read as it is sent."""
    is_piped = file == STANDARD_STREAM
    size = file.stat().st_size if file.is_file() and not is_piped else None
    progress = Progress(
        "Sending",
        BarColumn(),
        DownloadColumn(),
        TimeRemainingColumn(),
        console=terminal.chatter,
        transient=True,
        redirect_stdout=False,
        disable=not terminal.chatter.is_interactive,
    )

    def chunks() -> Iterator[bytes]:
        with progress:
            task = progress.add_task("", total=size)
            for chunk in iter(partial(source.read, CHUNK_BYTES), b""):
                yield chunk
                progress.advance(task, len(chunk))

    # With its length known, a file past the service's limit is refused before it is sent.
    length = {} if size is None else {"Content-Length": str(size)}
    with sys.stdin.buffer if is_piped else file.open("rb") as source:
        try:
            yield {
                "content": chunks(),
                "headers": {"Content-Type": "application/octet-stream", **length},
            }
        finally:
            progress.stop()


def file_query(file: Path, reading: Json) -> Json:
    return {"filename": None if file == STANDARD_STREAM else terminal.visible(file.name), **reading}


def path_of(*segments: str) -> str:
    """A URL's path, in which a name can never be taken for more than one segment."""
    if unfit := [each for each in segments if each in ("", ".", "..") or "/" in each]:
        raise Failure(Exit.USAGE, f"{unfit[0]!r} is neither an id nor a name.")
    return "".join(f"/{quote(segment, safe='')}" for segment in segments)


def _parse_url(text: str) -> httpx.URL:
    expected = "--url or EPOCHAL_URL must be an address such as http://127.0.0.1:8000."
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        raise Failure(Exit.USAGE, expected) from None
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise Failure(Exit.USAGE, expected)
    return url


def _authorization() -> dict[str, str]:
    key = (os.getenv("EPOCHAL_API_KEY") or os.getenv("EPOCHAL_PREDICT_KEY", "")).strip()
    if not (key.isascii() and key.isprintable()):
        raise Failure(Exit.USAGE, "EPOCHAL_API_KEY has a character that no key can have.")
    return {"Authorization": f"Bearer {key}"} if key else {}
