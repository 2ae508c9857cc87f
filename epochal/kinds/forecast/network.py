"""A forecast's network and its training. docs/quality.md says how the defaults were chosen."""

import numpy as np

from epochal.planning.objective import choose_objective
from epochal.planning.plan import Plan
from epochal.planning.planner import complete_plan
from epochal.planning.recipe import Recipe
from epochal.planning.rows import Rows
from epochal.planning.selection import Selection
from epochal.planning.stepwise import with_sequences
from epochal.series.forecaster import Forecaster
from epochal.spec.job import JobSpec, TrainingSpec
from epochal.tables.columns import Arrays, Column
from epochal.tables.summary import summarize_column
from gpu_engine import Dense, Network

_HIDDEN = {"type": "dense", "units": 64, "activation": "relu"}
# It starts by leaving the first guess as it is. With few windows it takes few steps away from that.
_NETWORK = Network.model_validate(
    {"layers": [_HIDDEN, _HIDDEN, {"type": "dense", "initializer": "zeros"}]}
)
_MEMBERS, _MOST_EPOCHS, _SAMPLES = 5, 5, 250_000
_TRAINING = {
    "batch_size": 256,
    "optimizer": {"type": "adamw", "learning_rate": 0.003, "weight_decay": 2},
    "schedule": {"type": "cosine"},
    "refit": True,
}


def plan_network(spec: JobSpec, forecaster: Forecaster, samples: int, share: float) -> Plan:
    """Plan a regression from what windows show to corrections. Both are scaled already."""
    given = {name: getattr(spec.training, name) for name in spec.training.model_fields_set}
    defaults = _TRAINING | {
        "members": 1 if spec.network else _MEMBERS,
        "epochs": max(1, min(_MOST_EPOCHS, round(_SAMPLES / samples))),
    }
    loss = spec.training.loss or ("mse" if forecaster.learns_means else "mae")
    network = _unsized(spec.network or _NETWORK)
    training = TrainingSpec.model_validate(defaults | given | {"loss": loss})
    spec = spec.model_copy(
        update={
            "task": "regression",
            "preprocess": "none",
            "network": network,
            "training": training,
        }
    )
    # Nothing is fitted to the rows, so two with the right widths will do.
    columns: dict[str, Column] = {
        name: Arrays(name, np.eye(2, width, dtype=np.float32))
        for name, width in zip(("input", "output"), forecaster.network_sizes, strict=True)
    }
    summaries = {name: summarize_column(column, []) for name, column in columns.items()}
    selection = with_sequences(
        Selection(columns, summaries, ["output"], ["input"], None, []), network
    )
    objective = choose_objective(spec, selection, [])
    rows = Rows.with_targets(selection.columns, objective, [])
    recipe = Recipe(spec, selection, objective, len(rows), is_tuned=False)
    return complete_plan(recipe, None, rows, share)


def _unsized(network: Network) -> Network:
    """The number of outputs is the method's, whatever a job or a stored spec says."""
    *layers, last = network.layers
    if isinstance(last, Dense):
        last = last.model_copy(update={"units": None})
    return network.model_copy(update={"layers": [*layers, last]})
