"""`epochal worker-health`, which a container runtime runs to check on its worker."""

import socket
import sys

from sqlalchemy import select

from epochal.app.database.connection import Database, Now
from epochal.app.database.schema import workers
from epochal.app.settings import Settings


def require_live_worker(settings: Settings) -> None:
    host = socket.gethostname()
    alive = select(workers.c.id).where(workers.c.host == host, workers.c.expires_at > Now())
    with Database(settings.database).read() as connection:
        if not connection.scalar(alive):
            sys.exit(f"No worker on {host} has reported lately.")
