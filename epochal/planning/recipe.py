"""The network and training options that a job gets where it names none.

docs/quality.md says how the constants here were chosen.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from epochal.features.bins import Binning
from epochal.features.tags import MOST_TAGS
from epochal.features.targets import Classes
from epochal.planning.objective import Objective
from epochal.planning.rows import Rows
from epochal.planning.selection import Selection
from epochal.planning.wiring import OTHER_COLUMNS
from epochal.spec.job import JobSpec
from epochal.tables.columns import Arrays, Column, Scalars
from gpu_engine import Network

VALIDATION_SHARE = 0.2
FEWEST_ROWS_TO_VALIDATE = 30
_FEWEST_STEPS, _USUAL_EPOCHS, _FEWEST_EPOCHS = 1_000, 50, 10
_MOST_SAMPLES = 10_000_000
_MANY_INPUTS = 500
_MANY_LEVELS = 256  # above this, a category's levels would share inputs

_MEMBERS = 5
_TUNED_EPOCHS, _FEWEST_EPOCHS_A_MEMBER = 40, 20
_MOST_SMOOTHED_CLASSES = 100  # smoothed targets take a number for each class
_SMOOTHING, _CLEAR_OF_FLOOR = 0.15, 1.5
_FEWEST_NGRAMS, _MOST_NGRAMS = 2**11, 2**16
_SEQUENCE_UNITS, _FEWEST_STEPS_OR_PIXELS = 64, 8
_MOST_BINS, _FEWEST_BINS, _ROWS_A_BIN = 32, 4, 16
_MOST_BINS_IN_ALL, _MOST_BINNED_CELLS = 1024, 2**27
_ENSEMBLE_WORK = 1e12  # multiplications in forward passes

Layers = list[dict[str, Any]]


@dataclass(frozen=True)
class Recipe:
    """The choices for `rows` training rows. Without `is_tuned`, one plain network is trained."""

    spec: JobSpec
    selection: Selection
    objective: Objective
    rows: int
    is_tuned: bool

    @classmethod
    def of(
        cls,
        spec: JobSpec,
        selection: Selection,
        objective: Objective,
        rows: int,
        held_out: float | str,
    ) -> Self:
        is_own = spec.network or spec.from_model or spec.preprocess == "none"
        is_steered = {"epochs", "optimizer"} & spec.training.model_fields_set
        # The tuned recipe overfits freely, and relies on keeping its best validation epoch.
        is_tuned = bool(held_out) and not (is_own or is_steered or objective.per_step)
        if not isinstance(held_out, str):
            rows = max(1, rows - round(held_out * rows))
        return cls(spec, selection, objective, rows, is_tuned)

    @property
    def members(self) -> int:
        if not self.is_tuned or "members" in self.spec.training.model_fields_set:
            return self.spec.training.members
        return max(1, min(_MEMBERS, self._affordable_epochs // _FEWEST_EPOCHS_A_MEMBER))

    @cached_property
    def bins(self) -> int:
        if self.spec.bins is not None or not self.is_tuned:
            return self.spec.bins or 0
        numbers = sum(column.type in ("number", "datetime") for column in self._features)
        if not numbers:
            return 0
        room = min(_MOST_BINS_IN_ALL, _MOST_BINNED_CELLS // self.rows) // numbers
        bins = min(_MOST_BINS, self.rows // _ROWS_A_BIN, room)
        return bins if bins >= _FEWEST_BINS else 0

    @property
    def binning(self) -> Binning:
        return Binning(self.bins, gain=1 if self._is_classification else 2)

    def network(self) -> Network:
        if self.objective.per_step:
            gru = {"type": "gru", "units": self._units, "return_sequence": True}
            return Network.model_validate({"layers": [gru, {"type": "dense"}]})
        branches = {
            column.name: layers for column in self._features if (layers := self._branch(column))
        }
        if not branches:
            return Network.model_validate({"layers": self._table_layers()})
        hidden = {"type": "dense", "units": self._units, "activation": "relu"}
        head = [hidden, {"type": "dense"}]
        if len(self._features) == 1:
            return Network.model_validate({"layers": [*next(iter(branches.values())), *head]})
        if len(branches) < len(self._features):
            branches[OTHER_COLUMNS] = self._table_layers()[:-1]
        # A layer's name must differ from every column's.
        prefix = "from" + "_" * max(name.count("_") + 1 for name in branches)
        parts = [
            {"type": "sequential", "name": f"{prefix}{at}", "inputs": [name], "layers": layers}
            for at, (name, layers) in enumerate(branches.items())
        ]
        joined = {"type": "concat", "inputs": [part["name"] for part in parts]}
        return Network.model_validate({"inputs": [*branches], "layers": [*parts, joined, *head]})

    def training(self, inputs: int, rows: Rows) -> dict[str, Any]:
        """The options for a network that takes `inputs` numbers of each of these rows."""
        if not self.is_tuned:
            is_weighted = self.spec.training.class_weight is not None
            return self._plain_training(inputs) | {"calibrate": is_weighted}
        epochs = max(_TUNED_EPOCHS, self._epochs_for_fewest_steps)
        options: dict[str, Any] = {
            "members": self.members,
            "calibrate": self._is_classification,
            "batch_size": self._batch_size,
            "epochs": max(_FEWEST_EPOCHS, min(epochs, self._affordable_epochs // self.members)),
            "schedule": {"type": "cyclic"},
            "optimizer": {"type": "adam", "learning_rate": 0.0035, "beta2": 0.95},
        }
        if any(map(self._branch, self._features)):
            return options | {"clip_norm": 1.0}
        if not self._is_classification:
            adamw = {"type": "adamw", "learning_rate": 0.002, "beta2": 0.95, "weight_decay": 0.9}
            return options | {"optimizer": adamw}
        if self._can_smooth(rows):
            options["label_smoothing"] = _SMOOTHING
        if not self._sets_a_penalty:
            options["l1"] = float(f"{3 / max(self.rows, 1_500):.2g}")
        return options

    def _can_smooth(self, rows: Rows) -> bool:
        """Smoothing puts a floor under each probability, and calibration must see beneath it."""
        target, classes = self.objective.targets[0], self.objective.outputs
        if self.objective.loss != "cross_entropy" or not isinstance(target, Classes):
            return False
        if classes > _MOST_SMOOTHED_CLASSES:
            return False
        rarest = np.bincount(rows.truths[0], minlength=classes).min() / len(rows)
        return bool(rarest >= _CLEAR_OF_FLOOR * _SMOOTHING / classes)

    def _plain_training(self, inputs: int) -> dict[str, Any]:
        given, rows = self.spec.training.model_fields_set, self.rows
        epochs = max(_FEWEST_EPOCHS, min(_USUAL_EPOCHS, _MOST_SAMPLES // rows))
        defaults: dict[str, Any] = {
            "batch_size": self._batch_size,
            "epochs": max(epochs, self._epochs_for_fewest_steps),
        }
        if "optimizer" in given:  # add nothing to what the user chose
            return defaults
        is_ours = self.spec.network is None
        if is_ours and not any(map(self._branch, self._features)) and not self._sets_a_penalty:
            # A Laplace prior: it prunes useless inputs, and weighs less as the rows grow in number.
            defaults["l1"] = float(f"{min(5e-4, 1 / rows):.1g}")
        # A schedule over the whole run would make n and then m epochs differ from n + m.
        if "epochs" not in given:
            defaults["schedule"] = {"type": "cosine"}
        is_bold = is_ours and "epochs" not in given and inputs < _MANY_INPUTS
        rate = 0.01 if is_bold else 0.003 if is_ours or "epochs" not in given else 0.001
        return defaults | {"optimizer": {"type": "adam", "learning_rate": rate}}

    def _table_layers(self) -> Layers:
        if not self.is_tuned:
            hidden: dict[str, Any] = {"type": "dense", "units": self._units, "activation": "relu"}
            return [hidden, hidden, {"type": "dense"}]
        # After RealMLP-TD-S (Holzmüller et al., 2024).
        bias = {"initializer": {"type": "normal", "deviation": 1}, "decay_mult": 0}
        first = {
            "type": "dense",
            "units": self._units,
            "activation": "selu" if self._is_classification else "mish",
            "initializer": "lecun_normal",
            "params": [{}, bias],
        }
        # In classification the penalty is there to prune inputs, so only the first layer bears it.
        weight = {"decay_mult": 0} if self._is_classification else {}
        hidden = first | {"params": [weight, bias]}
        last = {"type": "dense", "initializer": "zeros", "params": [weight, {"decay_mult": 0}]}
        scale = {
            "type": "scale",
            "params": [{"lr_mult": 200, "decay_mult": 0}],
        }
        return [scale, first, hidden, hidden, last]

    def _branch(self, column: Column) -> Layers:
        """The layers that make one vector of a column, if it needs any of its own."""
        if column.name == OTHER_COLUMNS:  # no input can be named for it alone
            return []
        if self.spec.preprocess == "none" and not isinstance(column, Arrays):
            return []
        if isinstance(column, Arrays):
            if _is_image(column):
                return _convolutions(column)
            gru = {"type": "gru", "units": _SEQUENCE_UNITS, "direction": "both"}
            return [gru] if _is_sequence(column) else []
        levels = self.selection.summaries[column.name].distinct or 0
        if column.type == "text":
            vocabulary = min(_MOST_NGRAMS, max(_FEWEST_NGRAMS, 4 * self.rows))
        elif column.type == "category" and levels > _MANY_LEVELS:
            vocabulary = levels + 1
        else:
            return []
        start = {"type": "normal", "deviation": 0.01}
        embedding = {"type": "embedding", "vocabulary": vocabulary, "units": 16}
        embedding["params"] = [{"initializer": start, "lr_mult": 4}]
        return [embedding, {"type": "global_avg_pool"}]

    @cached_property
    def _affordable_epochs(self) -> int:
        """Over all members. It goes by the data's size, so that a job can be repeated anywhere."""
        products = 2 * self._units**2 + sum(map(self._products, self._features))
        return int(_ENSEMBLE_WORK / (self.rows * products))

    def _products(self, column: Column) -> float:
        """Roughly how many multiplications a row of this column costs."""
        if isinstance(column, Scalars):
            levels = self.selection.summaries[column.name].distinct or 0
            widths = {"category": min(levels, _MANY_LEVELS), "text": 1_000}
            widths["tags"] = min(levels, MOST_TAGS)
            return self._units * widths.get(column.type, 1 + min(levels, self.bins))
        if isinstance(column, Arrays) and _is_image(column):
            return 2_000 * math.prod(column.values.shape[1:3])
        if isinstance(column, Arrays) and _is_sequence(column):
            steps = column.values.shape[1] if column.lengths is None else column.lengths.max()
            return 12 * _SEQUENCE_UNITS**2 * int(steps)
        return self._units * column.values.size / len(column)

    @property
    def _is_classification(self) -> bool:
        return self.objective.task == "classification"

    @property
    def _sets_a_penalty(self) -> bool:
        return bool({"weight_decay", "l2"} & self.spec.training.model_fields_set)

    @property
    def _epochs_for_fewest_steps(self) -> int:
        return math.ceil(_FEWEST_STEPS / math.ceil(self.rows / self._batch_size))

    @cached_property
    def _features(self) -> list[Column]:
        return [self.selection.columns[name] for name in self.selection.features]

    @property
    def _units(self) -> int:
        return 64 if self.rows < 500 else 128 if self.rows < 20_000 else 256

    @property
    def _batch_size(self) -> int:
        if "batch_size" in self.spec.training.model_fields_set:
            return self.spec.training.batch_size
        return int(min(256, max(16, 2 ** round(math.log2(self.rows / 32)))))


def _is_image(column: Arrays) -> bool:
    """Colours last or, without them, bytes or a grid that is about as high as it is wide."""
    if column.lengths is not None or len(column.shape) not in (2, 3):
        return False
    height, width, *colours = column.values.shape[1:]
    if min(height, width) < _FEWEST_STEPS_OR_PIXELS:
        return False
    return bool(colours) or column.values.dtype == np.uint8 or 2 / 3 <= height / width <= 3 / 2


def _is_sequence(column: Arrays) -> bool:
    if column.lengths is not None:
        return len(column.shape) <= 2
    return len(column.shape) == 2 and column.values.shape[1] >= _FEWEST_STEPS_OR_PIXELS


def _convolutions(image: Arrays) -> Layers:
    """Halve the image until its shorter side is below eight pixels."""
    layers: Layers = []
    side, filters = min(image.values.shape[1:3]), 16
    while side >= _FEWEST_STEPS_OR_PIXELS:
        layers += [
            {"type": "conv2d", "filters": filters, "padding": "same"},
            {"type": "max_pool2d"},
        ]
        side, filters = side // 2, min(2 * filters, 64)
    return [*layers, {"type": "flatten"}, {"type": "dropout", "rate": 0.25}]
