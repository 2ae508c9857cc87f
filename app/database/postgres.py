"""Connections that give up on a frozen Postgres, and not on a slow query.

A frozen server's kernel still acknowledges what it is sent, so no timeout of TCP ever fires.
"""

import time
from collections.abc import Callable
from typing import Any

import psycopg
from psycopg.abc import PQGen

CONNECT_SECONDS = 3
SILENT_SECONDS = 2
_OPTIONS = {
    "connect_timeout": CONNECT_SECONDS,
    # For a server that has vanished, while another answers at its address.
    "keepalives_idle": 10,
    "tcp_user_timeout": 20_000,
}


def connect(*arguments: Any, **parameters: Any) -> psycopg.Connection[Any]:
    parameters = _OPTIONS | parameters
    connection = _WatchfulConnection.connect(*arguments, **parameters)
    connection.connect_again = lambda: psycopg.connect(*arguments, **parameters).close()
    return connection


class _WatchfulConnection(psycopg.Connection[Any]):
    connect_again: Callable[[], None]

    def wait[Result](self, gen: PQGen[Result], *arguments: Any, **options: Any) -> Result:
        return super().wait(self._watched(gen), *arguments, **options)

    def _watched[Result](self, steps: PQGen[Result]) -> PQGen[Result]:
        """psycopg resumes this several times a second, even if nothing is `ready`."""
        try:
            awaited, heard = next(steps), time.monotonic()
            while True:
                if ready := (yield awaited):
                    heard = time.monotonic()
                elif time.monotonic() - heard > SILENT_SECONDS:
                    self._give_up_if_frozen()
                    heard = time.monotonic()
                awaited = steps.send(ready)
        except StopIteration as end:
            result: Result = end.value
            return result

    def _give_up_if_frozen(self) -> None:
        try:
            self.connect_again()
        except psycopg.errors.ConnectionTimeout:
            self.pgconn.finish()
            raise psycopg.OperationalError("the server has stopped answering") from None
        except psycopg.OperationalError:
            return  # a refusal, such as of too many connections, is a sign of life
