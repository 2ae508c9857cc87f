"""The log goes to standard error: as text for a person at a terminal, and else as JSON lines."""

import json
import logging
import sys
from datetime import UTC, datetime

from epochal.app.ids import is_id
from epochal.app.settings import Settings


class JsonLines(logging.Formatter):
    """An id among a message's arguments is also a field: `job_id`, `model_id`, `worker_id`."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
        }
        for argument in record.args or ():
            if isinstance(argument, str) and is_id(argument):
                entry.setdefault(argument.partition("_")[0] + "_id", argument)
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def start_logging(settings: Settings) -> None:
    handler = logging.StreamHandler()
    if (settings.log_format or ("text" if sys.stderr.isatty() else "json")) == "json":
        handler.setFormatter(JsonLines())
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", handlers=[handler]
    )
    logging.captureWarnings(True)
    logging.getLogger("alembic").setLevel(logging.WARNING)
    logging.getLogger("httpx").setLevel(logging.WARNING)  # it would log the webhook's address
