"""brain.js's options under its own names, and the network and training that they stand for."""

# ruff: noqa: N815

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StrictBool, StrictFloat, StrictInt

from gpu_engine import Definition, Network

ActivationName = Literal["sigmoid", "relu", "leaky-relu", "tanh"]
_MOST_ITERATIONS = 2**31 - 1
_FIRST_VALUES = {"initializer": {"type": "uniform", "low": -0.2, "high": 0.2}}


def _whole(given: Any) -> Any:
    """JavaScript has one type of number, so 1e3 is a count."""
    return int(given) if isinstance(given, float) and given.is_integer() else given


def _passes(given: Any) -> Any:
    is_count = type(given) in (int, float) and given > 0
    return math.ceil(min(given, _MOST_ITERATIONS)) if is_count else given


def _endless_if_null(given: Any) -> Any:
    """JSON.stringify writes Infinity as null."""
    return "Infinity" if given is None else given


Size = Annotated[StrictInt, Field(ge=0, lt=2**31), BeforeValidator(_whole)]
Count = Annotated[StrictInt, Field(ge=1, lt=2**31), BeforeValidator(_whole)]
_OpenFraction = Annotated[StrictFloat, Field(gt=0, lt=1)]
_Timeout = Annotated[StrictFloat, Field(ge=1e-9, le=1e30)] | Literal["Infinity"]


class TrainOptions(Definition):
    """What brain.js keeps as `trainOpts`."""

    activation: ActivationName = "sigmoid"
    iterations: Annotated[StrictInt, Field(gt=0), BeforeValidator(_passes)] = 20_000
    errorThresh: _OpenFraction = 0.005
    log: StrictBool = Field(False, description="Give the curve a `log`.")
    logPeriod: Count = 10
    leakyReluAlpha: _OpenFraction = 0.01
    learningRate: _OpenFraction = 0.3
    momentum: Annotated[StrictFloat, Field(ge=0, lt=1)] = 0.1
    callbackPeriod: Count = Field(10, description="Iterations between the curve's `callbacks`.")
    timeout: Annotated[_Timeout, BeforeValidator(_endless_if_null)] = Field(
        "Infinity", description="In milliseconds."
    )
    praxis: Literal["adam"] | None = None
    beta1: _OpenFraction = 0.9
    beta2: _OpenFraction = 0.999
    epsilon: _OpenFraction = 1e-8


class BrainjsOptions(TrainOptions):
    """brain.js's model and training options in one object."""

    inputSize: Size = Field(0, description="0: from the data.")
    outputSize: Size = Field(0, description="0: from the data.")
    hiddenLayers: Annotated[list[Count], Field(max_length=499)] | None = Field(
        None, description="Default: one layer, half as wide as the input and at least 3."
    )
    binaryThresh: StrictFloat = 0.5
    mode: Literal["cpu", "gpu"] | None = Field(None, description="`cpu` keeps the job off a GPU.")
    seed: StrictInt = Field(0, ge=0, lt=2**32, description="Decides the first weights.")

    def network(self, hidden: Sequence[int], outputs: int | None) -> Network:
        activation: Any = self.activation
        if activation == "leaky-relu":
            activation = {"type": "leaky_relu", "alpha": self.leakyReluAlpha}
        dense = {"type": "dense", "activation": activation, "params": [_FIRST_VALUES] * 2}
        return Network.model_validate(
            {"layers": [dense | {"units": units} for units in [*hidden, outputs]]}
        )

    def training(self) -> dict[str, Any]:
        """The same run as a job's `training`: one update a sample, in order, on all rows."""
        optimizer: dict[str, Any] = {"type": "brainjs", "momentum": self.momentum}
        if self.praxis == "adam":
            optimizer = {"type": "adam"} | self.model_dump(include={"beta1", "beta2", "epsilon"})
        return {
            "loss": "brainjs",
            "optimizer": optimizer | {"learning_rate": self.learningRate},
            "epochs": self.iterations,
            "batch_size": 1,
            "shuffle": False,
            "validation": 0.0,
            "seed": self.seed,
            "error_threshold": self.errorThresh,
            "timeout_s": None if isinstance(self.timeout, str) else self.timeout / 1000,
        }
