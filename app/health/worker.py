"""`python -m epochal.app.health.worker` succeeds if a worker on this machine counts as alive."""

import socket
import sys

from sqlalchemy import select

from epochal.app.database.connection import Database, Now
from epochal.app.database.schema import workers
from epochal.app.settings import Settings

if __name__ == "__main__":
    host = socket.gethostname()
    alive = select(workers.c.id).where(workers.c.host == host, workers.c.expires_at > Now())
    with Database(Settings().database).read() as connection:
        sys.exit(0 if connection.scalar(alive) else f"No worker on {host} has reported lately.")
