"""The network and training options that a job gets where it names none."""

import math
from typing import Any

from app.jobs.spec import TrainingSpec
from gpu_engine import Network

DEFAULT_SEED = 0
VALIDATION_SHARE = 0.2
FEWEST_ROWS_TO_VALIDATE = 30


def default_network(rows: int) -> Network:
    units, depth = (64, 2) if rows < 1_000 else (128, 3)
    hidden = [{"type": "dense", "units": units, "activation": "relu"}] * depth
    return Network.model_validate({"layers": [*hidden, {"type": "dense"}]})


def default_training(given: TrainingSpec, rows: int) -> dict[str, Any]:
    """Return the options that suit `rows` training rows, beside those that were `given`."""
    batch_size = min(256, max(16, 2 ** round(math.log2(rows / 32))))
    if "batch_size" in given.model_fields_set:
        batch_size = given.batch_size
    steps_an_epoch = math.ceil(rows / batch_size)
    defaults: dict[str, Any] = {
        "batch_size": batch_size,
        "epochs": max(60, math.ceil(1_000 / steps_an_epoch)),
    }
    # A schedule over the whole run would make n + m epochs differ from n and then m, and whoever
    # chose an optimizer expects nothing added to it.
    if not {"epochs", "optimizer"} & given.model_fields_set:
        defaults |= {
            "optimizer": {"type": "adam", "learning_rate": 0.003},
            "schedule": {"type": "cosine"},
        }
    return defaults
