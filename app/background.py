"""Work that goes on until it is told to stop."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)


@contextmanager
def repeating(purpose: str, chore: Callable[[], object], period_seconds: float) -> Iterator[None]:
    """Run `chore` again and again until the block ends. An outage is logged once, and outlasted."""
    done = threading.Event()

    def repeat() -> None:
        failing = False
        while not done.wait(period_seconds):
            try:
                chore()
            except Exception as error:
                if not failing:
                    log.warning("cannot %s, and will keep trying: %r", purpose, error)
                failing = True
            else:
                failing = False

    thread = threading.Thread(target=repeat, name=purpose, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class StopFlag:
    """Tells loops to end. Unlike `threading.Event` it has no lock, so a signal can set it."""

    def __init__(self) -> None:
        self.is_set = False

    def set(self, *_signal: object) -> None:
        self.is_set = True
