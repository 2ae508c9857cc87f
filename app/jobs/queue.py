"""Redis only wakes workers. It holds nothing but ids, and SQL can restore those."""

import logging
from collections.abc import Iterable

from pydantic import RedisDsn
from redis import AuthenticationError, Redis, RedisError, ResponseError
from redis.backoff import NoBackoff
from redis.retry import Retry
from rq import Queue

log = logging.getLogger(__name__)

SERIALIZER = "json"  # RQ's default is pickle
TIMEOUT_SECONDS = 1
_NO_LIST = "epochal:none"


class JobQueue:
    def __init__(self, url: RedisDsn) -> None:
        self.redis = Redis.from_url(
            str(url),
            socket_connect_timeout=TIMEOUT_SECONDS,
            socket_timeout=TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), retries=1),
        )

    def for_devices(self, requested: Iterable[str]) -> list[Queue]:
        """The RQ queues for these values of `device`. All jobs that need no GPU share one line."""
        return [
            Queue(name, connection=self.redis, serializer=SERIALIZER)
            for name in dict.fromkeys(map(_queue_name, requested))
        ]

    def offer(self, job_ids: list[str], device: str) -> None:
        """Wake workers for committed jobs. If Redis is down, the reconciler does it later."""
        try:
            for job_id in job_ids:
                self._enqueue(job_id, device)
        except RedisError as error:
            log.warning("%s could not be offered through Redis: %s", job_id, error)

    def restore(self, queued: Iterable[tuple[str, str]]) -> None:
        """Enqueue each (job id, device) that its queue lacks. A second copy would do no harm."""
        queues = self.for_devices(["cuda", "cpu"])
        present = {queue.name: set(queue.get_job_ids()) for queue in queues}
        for job_id, device in queued:
            if job_id not in present[_queue_name(device)]:
                self._enqueue(job_id, device)

    def why_unusable(self) -> str | None:
        """A Redis that answers may still refuse what RQ needs: to write, and to move a message."""
        try:
            # A full Redis refuses this, and one before 6.2 does not know it. It changes nothing.
            self.redis.lmove(_NO_LIST, _NO_LIST)
        except ResponseError as error:
            if str(error).startswith("unknown command"):
                return "Redis is older than 6.2, which RQ needs."
            return f"Redis refuses: {str(error).rstrip('.')}."
        except AuthenticationError:
            return "Redis refuses the password in EPOCHAL_REDIS_URL, or wants one."
        except RedisError:
            return "Redis does not answer."
        return None

    def _enqueue(self, job_id: str, device: str) -> None:
        [queue] = self.for_devices([device])
        # RQ wants a function's name, but our workers read only the id.
        queue.enqueue_call("run", job_id=job_id)


def _queue_name(device: str) -> str:
    return "epochal-cuda" if device == "cuda" else "epochal"
