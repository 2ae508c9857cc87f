"""A job waits for its memory before its first epoch, rather than being killed after its last."""

import time
from collections.abc import Callable
from contextlib import suppress

from epochal.app.memory.claims import Claim, MustWait
from epochal.limits import MEBIBYTE
from epochal.problems import Notice, Problem, TooLarge
from epochal.workers.reporter import Reporter

_RETRY_SECONDS = 0.1
WAITING = "waiting_for_memory"


def with_memory[Result](prepare: Callable[[], Result], claim: Claim, reporter: Reporter) -> Result:
    """What `prepare` reserves stays held until the claim is released."""
    while True:
        claim.release()
        while not claim.try_to_take_turn():
            detail = (
                f"The job needs about {claim.needed // MEBIBYTE:,} MiB of memory, and waits until "
                "other work leaves that much of EPOCHAL_MEMORY_BYTES."
            )
            reporter.warn([Notice(code=WAITING, detail=detail)])
            reporter.raise_if_interrupted()
            time.sleep(_RETRY_SECONDS)
        reporter.withdraw_warning(WAITING)
        try:
            with suppress(MustWait):
                return claim.run(prepare)
        except TooLarge as problem:
            raise Problem("out_of_memory", problem.detail) from None
