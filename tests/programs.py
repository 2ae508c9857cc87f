"""Real Postgres and Redis servers on loopback, and the means to start and await processes."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import psycopg
import pytest
import redis

PATIENCE_SECONDS = 120


def find_program(name):
    """The program's path. Without it the test is skipped, or fails if CI requires the program."""
    debian_postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    path = shutil.which(
        name, path=os.pathsep.join(map(str, [*os.get_exec_path(), *debian_postgres]))
    )
    if path is None:
        give_up = pytest.fail if name in os.getenv("REQUIRED_PROGRAMS", "").split() else pytest.skip
        give_up(f"{name} is not installed")
    return Path(path)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(check, ignoring=(), seconds=PATIENCE_SECONDS):
    """Call `check` until it returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if result := check():
                return result
        except ignoring as error:
            result = error
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        time.sleep(0.05)


class Environment:
    """A virtual environment for others' programs, whose pins would clash with ours."""

    def __init__(self, folder, *requirements):
        self._folder, self.programs = folder, folder / "environment" / "bin"
        uv = [sys.executable, "-m", "uv", "--quiet"]
        self.run(*uv, "venv", "--python", sys.executable, self.programs.parent)
        self.run(*uv, "pip", "install", "--python", self.programs / "python", *requirements)

    def run(self, *command):
        """Return what the command prints. The environment's programs come first on its path."""
        path = os.pathsep.join([str(self.programs), os.environ["PATH"]])
        options = {"cwd": self._folder, "env": os.environ | {"PATH": path}, "text": True}
        result = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, **options)
        assert result.returncode == 0, result.stdout
        return result.stdout


class RedisServer:
    def __init__(self, folder, *options):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        self._command = [find_program("redis-server"), "--bind", "127.0.0.1", "--save", ""]
        self._command += ["--port", str(self.port), "--dir", folder, *options]

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        eventually(self.client.ping, ignoring=redis.ConnectionError)

    def stop(self):
        self._process.kill()
        self._process.wait()


class PostgresServer:
    def __init__(self, folder):
        self.port = free_port()
        postgres = find_program("postgres").resolve()
        # Postgres refuses to run as root.
        user = "nobody" if os.geteuid() == 0 else None
        if user:
            shutil.chown(folder, user)
        self._options = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        initdb = [postgres.with_name("initdb"), "--username=epochal", "--auth=trust", "--no-sync"]
        initdb += ["--encoding=UTF8", "--locale=C", "data"]
        subprocess.run(initdb, check=True, **self._options)
        self._command = [postgres, "-D", "data", "-F", "-k", "", "-h", "127.0.0.1"]
        self._command += ["-p", str(self.port)]

    def start(self):
        self._process = subprocess.Popen(self._command, stderr=subprocess.DEVNULL, **self._options)
        eventually(lambda: psycopg.connect(self.url("postgres")), psycopg.Error).close()

    def stop(self):
        """As in a crash: the next start recovers from the write-ahead log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def url(self, database):
        return f"postgresql://epochal@127.0.0.1:{self.port}/{database}"

    def create_database(self):
        name = f"test_{uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def execute(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)


@contextmanager
def running(server):
    try:
        server.start()
        yield server
    finally:
        server.stop()


@contextmanager
def running_postgres():
    # pytest's own folders are closed to other users.
    with (
        tempfile.TemporaryDirectory(prefix="epochal-postgres-") as folder,
        running(PostgresServer(folder)) as server,
    ):
        yield server
