"""What a route has to work with."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Concatenate

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel
from sqlalchemy import Connection

from epochal.app.background import StopFlag
from epochal.app.database.connection import Database
from epochal.app.http.requests import json_body
from epochal.app.http.turns import Lane
from epochal.app.jobs.obstacles import Obstacles
from epochal.app.jobs.queue import JobQueue
from epochal.app.memory.budget import ApiBudget
from epochal.app.predict.cache import ModelCache
from epochal.app.settings import Settings


@dataclass(frozen=True)
class Services:
    settings: Settings
    database: Database
    queue: JobQueue | None
    models: ModelCache
    stopping: StopFlag
    obstacles: Obstacles
    memory: ApiBudget
    predictions: Lane
    other_work: Lane

    async def compute[*Inputs, Result](
        self, request: Request, task: Callable[[*Inputs], Result], /, *args: *Inputs
    ) -> Result:
        """Run long work, such as reading a file. It queues apart, so quick calls find a thread."""
        return await self.other_work.run(request.receive, partial(task, *args))

    async def parse_small[Schema: BaseModel](
        self, request: Request, schema: type[Schema]
    ) -> Schema:
        """A body of a few fields, such as a rollback's, which must not wait behind uploads."""
        async with json_body(request) as body:
            parse = partial(body.parse, schema, self.settings)
            return await self.other_work.run(request.receive, parse, seems_small=True)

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
