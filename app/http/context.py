"""What a route has to work with."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Concatenate

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from sqlalchemy import Connection

from epochal.app.background import StopFlag
from epochal.app.database.connection import Database
from epochal.app.jobs.queue import JobQueue
from epochal.app.predict.cache import ModelCache
from epochal.app.settings import Settings

# More at once would only share the GIL, and add up their memory.
LONG_TASKS_AT_ONCE = 4


@dataclass(frozen=True)
class Services:
    settings: Settings
    database: Database
    queue: JobQueue | None
    models: ModelCache
    stopping: StopFlag
    _long_tasks: CapacityLimiter = field(
        default_factory=partial(CapacityLimiter, LONG_TASKS_AT_ONCE)
    )

    async def compute[*Inputs, Result](
        self, task: Callable[[*Inputs], Result], /, *args: *Inputs
    ) -> Result:
        """Run long work, such as reading a file. It queues apart, so quick calls find a thread."""
        return await to_thread.run_sync(task, *args, limiter=self._long_tasks)

    async def read[**Arguments, Result](
        self,
        query: Callable[Concatenate[Connection, Arguments], Result],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Run a query off the event loop."""

        def run() -> Result:
            with self.database.read() as connection:
                return query(connection, *args, **kwargs)

        return await run_in_threadpool(run)


async def _services(request: Request) -> Services:  # async, or it would cost a thread hop
    services: Services = request.app.state.services
    return services


Context = Annotated[Services, Depends(_services)]
