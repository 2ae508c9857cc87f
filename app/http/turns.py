"""Runs a request's long work off the event loop, when there is memory for it."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from anyio import CancelScope, CapacityLimiter, to_thread
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from epochal.app.memory.budget import POLL_SECONDS, Share
from epochal.app.memory.claims import Abandoned, Claim, MustWait
from epochal.limits import MEBIBYTE
from epochal.problems import Problem

THREADS = 4  # more would only share the GIL
THREADS_FOR_SMALL_WORK = 16
MOST_REQUESTS = 256
PATIENCE_WITH_JOBS_SECONDS = 5


class Lane:
    """Requests of one kind, in the order of their coming. No lane waits behind another."""

    def __init__(self, share: Share) -> None:
        self._share = share
        self._threads = CapacityLimiter(THREADS)
        self._threads_for_small = CapacityLimiter(THREADS_FOR_SMALL_WORK)
        self._front = asyncio.Lock()  # held by the request that has waited longest for memory
        self._requests = 0

    async def run[Result](
        self, receive: Receive, work: Callable[[], Result], *, seems_small: bool = False
    ) -> Result:
        """`work` may be run more than once: see `epochal.memory.reserve`.

        What `seems_small` passes the queue, unless it turns out to need much memory.
        The request's body must have been read: all that `receive` has left is the client's leaving.
        """
        claim = Claim(self._share)
        if seems_small:
            with suppress(MustWait):
                return await to_thread.run_sync(claim.run, work, limiter=self._threads_for_small)
        if self._requests >= MOST_REQUESTS:
            raise Problem("busy", f"{self._requests} large requests are ahead. Try again soon.")
        self._requests += 1
        scope = CancelScope()
        watch = asyncio.create_task(_cancel_when_client_leaves(receive, claim, scope))
        try:
            with scope, suppress(Abandoned):
                return await self._run_in_turn(claim, work)
            raise ClientDisconnect
        finally:
            self._requests -= 1
            watch.cancel()

    async def _run_in_turn[Result](self, claim: Claim, work: Callable[[], Result]) -> Result:
        while True:
            try:
                if claim.wanted:
                    await self._wait_for_turn(claim)
                elif not self._front.locked():
                    claim.try_to_take_turn()
                with suppress(MustWait):
                    return await to_thread.run_sync(claim.run, work, limiter=self._threads)
            finally:
                await _release(claim)

    async def _wait_for_turn(self, claim: Claim) -> None:
        """Requests soon end, so they are waited for. A job may take hours."""
        while True:
            deadline = time.monotonic() + PATIENCE_WITH_JOBS_SECONDS
            while claim.needed > self._share.most_for_now:
                self._share.budget.is_room_wanted = True
                if time.monotonic() > deadline:
                    raise _held_by_jobs(claim.needed, self._share.most_for_now)
                await asyncio.sleep(POLL_SECONDS)
            async with self._front:
                while claim.needed <= self._share.most_for_now:
                    if claim.try_to_take_turn():
                        return
                    await asyncio.sleep(POLL_SECONDS)


async def _release(claim: Claim) -> None:
    if claim.holds_much:
        with CancelScope(shield=True):
            await to_thread.run_sync(claim.release)
    else:
        claim.release()


async def _cancel_when_client_leaves(receive: Receive, claim: Claim, scope: CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    claim.is_abandoned = True
    scope.cancel()


def _held_by_jobs(needed: int, free: int) -> Problem:
    detail = (
        f"This needs about {needed // MEBIBYTE:,} MiB of memory, and running jobs leave "
        f"{free // MEBIBYTE:,} MiB of EPOCHAL_MEMORY_BYTES. Try again when they end."
    )
    return Problem("busy", detail)
