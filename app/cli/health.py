"""`epochal worker-health`, which a container runtime runs to check on its worker."""

import socket
import sys

from sqlalchemy import select
from sqlalchemy.exc import DBAPIError

from epochal.app.database.connection import Database, Now
from epochal.app.database.schema import workers
from epochal.app.settings import CannotStart, Settings


def require_live_worker(settings: Settings) -> None:
    host = socket.gethostname()
    alive = select(workers.c.id).where(workers.c.host == host, workers.c.expires_at > Now())
    try:
        with (database := Database(settings.database)).read() as connection:
            is_alive = connection.scalar(alive)
    except DBAPIError as error:
        raise CannotStart(f"cannot read the database {database}: {error.orig}") from error
    if not is_alive:
        sys.exit(f"No worker on {host} has reported lately.")
