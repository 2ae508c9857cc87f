"""Long work says how much memory it is about to take, and so lets its caller stop it.

In a program that uses the library, nothing listens. The service opens an account for each request.
"""

from contextvars import ContextVar
from typing import Protocol


class Account(Protocol):
    def reserve(self, size: int, what: str) -> None: ...

    def unreserve(self, what: str) -> None: ...

    def stop_if_abandoned(self) -> None: ...


current_account: ContextVar[Account | None] = ContextVar("account", default=None)


def reserve(size: int, what: str) -> None:
    """Call this before `what` takes so many bytes. The largest size of each `what` counts.

    The work may be stopped here and run again from its start, so it must have stored nothing yet.
    """
    if account := current_account.get():
        account.reserve(size, what)


def unreserve(what: str) -> None:
    """`what` has given its memory back, and the rest of the work may use it."""
    if account := current_account.get():
        account.unreserve(what)


def stop_if_abandoned() -> None:
    """Call this between blocks of work. It raises if no one waits for the result any more."""
    if account := current_account.get():
        account.stop_if_abandoned()
