"""The network and training options that a job gets where it names none."""

import math
from typing import Any

from app.jobs.spec import JobSpec
from gpu_engine import Network

VALIDATION_SHARE = 0.2
FEWEST_ROWS_TO_VALIDATE = 30
_FEWEST_STEPS, _USUAL_EPOCHS, _FEWEST_EPOCHS = 1_000, 50, 10
_MOST_SAMPLES = 10_000_000
_MANY_INPUTS = 500


def default_network(rows: int, per_step: bool) -> Network:
    units = 64 if rows < 500 else 128 if rows < 20_000 else 256
    if per_step:
        gru = {"type": "gru", "units": units, "return_sequence": True}
        return Network.model_validate({"layers": [gru, {"type": "dense"}]})
    hidden = {"type": "dense", "units": units, "activation": "relu"}
    return Network.model_validate({"layers": [hidden, hidden, {"type": "dense"}]})


def default_training(spec: JobSpec, rows: int, inputs: int) -> dict[str, Any]:
    """Return the options that suit `rows` training rows of `inputs` numbers each."""
    given = spec.training.model_fields_set
    batch_size = min(256, max(16, 2 ** round(math.log2(rows / 32))))
    if "batch_size" in given:
        batch_size = spec.training.batch_size
    epochs = max(_FEWEST_EPOCHS, min(_USUAL_EPOCHS, _MOST_SAMPLES // rows))
    defaults: dict[str, Any] = {
        "batch_size": batch_size,
        "epochs": max(epochs, math.ceil(_FEWEST_STEPS / math.ceil(rows / batch_size))),
    }
    if "optimizer" in given:  # whoever chose one expects nothing to be added to it
        return defaults
    is_ours = spec.network is None
    if is_ours and not {"weight_decay", "l2"} & given:
        # A Laplace prior: it prunes useless inputs, and weighs less as the rows grow in number.
        defaults["l1"] = float(f"{min(5e-4, 1 / rows):.1g}")
    # A schedule over the whole run would make n and then m epochs differ from n + m.
    if "epochs" not in given:
        defaults["schedule"] = {"type": "cosine"}
    is_bold = is_ours and "epochs" not in given and inputs < _MANY_INPUTS
    rate = 0.01 if is_bold else 0.003 if is_ours or "epochs" not in given else 0.001
    return defaults | {"optimizer": {"type": "adam", "learning_rate": rate}}
