"""What a case is, and what it may use to set itself up."""

import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from benchmarks.jobs import running_service
from tests.service import EPOCHAL, Api, expect

Work = Callable[[], object]


@dataclass(frozen=True)
class Bench:
    api: Api
    folder: Path
    files: httpx.Client  # of a server that does nothing but send the folder's files

    def upload(self, data: bytes, suffix: str = "csv") -> str:
        response = self.send(f"/datasets?filename=data.{suffix}", data)
        return str(expect(response, 201)["id"])

    def send(self, path: str, data: bytes, accept: str = "*/*") -> httpx.Response:
        """As a file: given bytes, httpx copies all the rest after each write to its socket."""
        return self.api.post(path, content=BytesIO(data), headers={"Accept": accept})

    def moving(self, data: bytes) -> Callable[[], bytes]:
        """Work that only brings these bytes from a file over HTTP."""
        (self.folder / "moved").write_bytes(data)
        return lambda: self.files.get("/moved").raise_for_status().content

    def command(self, *arguments: Any) -> None:
        command = [EPOCHAL, *map(str, arguments), "--url", str(self.api.base_url)]
        subprocess.run(command, check=True, capture_output=True)


class Contest(NamedTuple):
    """Two ways to do the same. Each may be run several times."""

    ours: Work
    baseline: Work


class Case(NamedTuple):
    name: str
    size: int  # the usual one
    unit: str
    baseline: str
    set_up: Callable[[Bench, int], Contest]
    allowed_ratio: float = 2


class _QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def open_bench() -> Iterator[Bench]:
    with running_service() as (api, folder):
        server = HTTPServer(("127.0.0.1", 0), partial(_QuietFiles, directory=folder))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        with server, httpx.Client(base_url=address, trust_env=False) as files:
            yield Bench(api, folder, files)
            server.shutdown()
