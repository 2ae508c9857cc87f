"""What a route has to work with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Concatenate, ParamSpec, TypeVar

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from sqlalchemy import Connection

from app.background import StopFlag
from app.database.connection import Database
from app.jobs.queue import JobQueue
from app.predict.cache import ModelCache
from app.settings import Settings

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Services:
    settings: Settings
    database: Database
    queue: JobQueue | None
    models: ModelCache
    stopping: StopFlag

    async def read(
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
