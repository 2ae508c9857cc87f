"""How a client command ends when it cannot do its work."""

from enum import IntEnum


class Exit(IntEnum):
    REFUSED = 1
    USAGE = 2
    NO_SERVICE = 3
    JOB_FAILED = 4
    JOB_CANCELLED = 5
    INTERRUPTED = 130  # as a shell reports Ctrl-C


class Failure(Exception):
    def __init__(self, exit_code: Exit, message: str) -> None:
        super().__init__(message)
        self.exit_code = exit_code
