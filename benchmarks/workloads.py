"""The networks that are timed, and their random data."""

from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from gpu_engine.graph.values import Array


class Workload(BaseModel):
    """The fields are those that the peers' script reads, so both sides train the same network."""

    kind: Literal["dense", "gru", "lstm", "conv"]
    input: list[int]
    hidden: list[int]
    outputs: int = 10
    activation: Literal["relu", "sigmoid"] = "relu"
    loss: Literal["cross_entropy", "mse"] = "cross_entropy"
    optimizer: Literal["adam", "momentum"] = "adam"
    batch: int
    rows: int

    def data(self) -> tuple[Array, Array]:
        """Normal inputs, labelled by a random linear rule."""
        random = np.random.default_rng(0)
        inputs = random.standard_normal((self.rows, *self.input), np.float32)
        flat = inputs.reshape(self.rows, -1)
        labels = (flat @ random.standard_normal((flat.shape[1], self.outputs))).argmax(axis=1)
        one_hot = np.eye(self.outputs, dtype=np.float32)[labels]
        return inputs, one_hot if self.loss == "mse" else labels

    def network(self) -> dict[str, Any]:
        layers: list[dict[str, Any]] = []
        for size in self.hidden:
            if self.kind == "conv":
                layers += [{"type": "conv2d", "filters": size, "padding": "same"}]
                layers += [{"type": "max_pool2d"}]
            elif self.kind == "dense":
                layers += [{"type": "dense", "units": size, "activation": self.activation}]
            else:
                layers += [{"type": self.kind, "units": size}]
        if self.kind == "conv":
            layers += [{"type": "flatten"}]
        ending = self.activation if self.loss == "mse" else "linear"
        return {"layers": [*layers, {"type": "dense", "units": self.outputs, "activation": ending}]}

    def training(self, epochs: int) -> dict[str, Any]:
        optimizer = {
            "adam": {"type": "adam", "learning_rate": 0.001},
            "momentum": {"type": "sgd", "learning_rate": 0.3, "momentum": 0.1},
        }[self.optimizer]
        return {"optimizer": optimizer, "batch_size": self.batch, "epochs": epochs}


_ONLINE: dict[str, Any] = {
    "activation": "sigmoid",
    "loss": "mse",
    "optimizer": "momentum",
    "batch": 1,
}

REFERENCE = {
    "online": Workload(kind="dense", input=[64], hidden=[32], rows=2048, **_ONLINE),
    "small": Workload(kind="dense", input=[30], hidden=[64, 64], outputs=2, batch=32, rows=16384),
    "tabular": Workload(kind="dense", input=[100], hidden=[256] * 3, batch=256, rows=32768),
    "mnist": Workload(kind="dense", input=[784], hidden=[512, 256], batch=128, rows=16384),
    "gru": Workload(kind="gru", input=[50, 16], hidden=[64], batch=32, rows=2048),
    "lstm": Workload(kind="lstm", input=[100, 32], hidden=[128], batch=64, rows=1024),
    "conv": Workload(kind="conv", input=[28, 28, 1], hidden=[16, 32], batch=64, rows=2048),
}

GPU_ONLY = {
    "wide": Workload(
        kind="dense", input=[1024], hidden=[4096] * 2, outputs=100, batch=4096, rows=131072
    ),
}

# The same kinds at sizes that fill no vector or tile, to show that nothing is tuned to the above.
AWKWARD = {
    "online-odd": Workload(kind="dense", input=[50], hidden=[23], outputs=7, rows=2048, **_ONLINE),
    "small-odd": Workload(
        kind="dense", input=[23], hidden=[56, 56], outputs=3, batch=40, rows=16000
    ),
    "tabular-odd": Workload(
        kind="dense", input=[56], hidden=[300, 300, 100], batch=200, rows=32000
    ),
    "mnist-odd": Workload(kind="dense", input=[900], hidden=[600, 300], batch=100, rows=16000),
    "gru-odd": Workload(kind="gru", input=[37, 23], hidden=[56], batch=40, rows=2000),
    "lstm-odd": Workload(kind="lstm", input=[80, 23], hidden=[100], batch=50, rows=1000),
    "conv-odd": Workload(kind="conv", input=[32, 32, 3], hidden=[23, 56], batch=50, rows=1000),
}
