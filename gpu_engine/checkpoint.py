"""Where a training run stands, and its stored form. docs/reliability.md describes the format."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel

from gpu_engine.definition.training import Training
from gpu_engine.examples import Examples
from gpu_engine.graph.values import Array
from gpu_engine.model import Model

StopReason = Literal["epochs", "patience", "error_threshold", "timeout"]
Format = Literal[1, 2]

_SAMPLED_ROWS = 64


class UnreadableCheckpoint(ValueError):
    """It is damaged, or in a format that this release does not know."""


class _Header(BaseModel):
    format: Format
    signature: int
    best_epoch: int
    seconds: float
    stop_reason: StopReason | None
    # The names are users' text, so they stay out of the archive's file names.
    state: list[str]
    best_state: list[str]


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """All that is needed to resume a run.

    The step is not stored: it follows from the lengths of `losses` and `row_losses`. The schedule,
    the shuffle and dropout are functions of the step, so they need no state either.
    """

    signature: int
    state: dict[str, Array]
    """Weights and optimizer state by name. Empty once the run has stopped."""

    best_state: dict[str, Array]
    """The state at `best_epoch`. Without validation it is empty until the run stops."""

    best_epoch: int
    losses: Array
    val_losses: Array
    row_losses: Array
    """Each row's loss so far in the unfinished epoch. A running sum would round differently."""

    seconds: float
    stop_reason: StopReason | None
    format: Format = 2
    """The formats differ only in how `signature` is computed."""

    def to_bytes(self) -> bytes:
        header = _Header(
            format=self.format,
            signature=self.signature,
            best_epoch=self.best_epoch,
            seconds=self.seconds,
            stop_reason=self.stop_reason,
            state=list(self.state),
            best_state=list(self.best_state),
        )
        arrays = {
            "header": np.frombuffer(header.model_dump_json().encode(), np.uint8),
            "losses": self.losses,
            "val_losses": self.val_losses,
            "row_losses": self.row_losses,
        }
        for part, tensors in (("state", self.state), ("best_state", self.best_state)):
            arrays |= {f"{part}.{at}": tensor for at, tensor in enumerate(tensors.values())}
        file = BytesIO()
        np.savez(file, allow_pickle=False, **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        try:
            with np.load(BytesIO(data), allow_pickle=False) as arrays:
                if damaged := arrays.zip.testzip():
                    raise ValueError(f"{damaged} fails its checksum")
                header = _Header.model_validate_json(arrays["header"].tobytes())

                def tensors(part: str, names: list[str]) -> dict[str, Array]:
                    return {name: arrays[f"{part}.{at}"] for at, name in enumerate(names)}

                return cls(
                    header.signature,
                    tensors("state", header.state),
                    tensors("best_state", header.best_state),
                    header.best_epoch,
                    arrays["losses"],
                    arrays["val_losses"],
                    arrays["row_losses"],
                    header.seconds,
                    header.stop_reason,
                    header.format,
                )
        except Exception as error:  # zipfile and NumPy raise a dozen kinds for damaged input
            raise UnreadableCheckpoint(repr(error)) from error


def signature(
    model: Model, training: Training, examples: Examples, validation: Examples | None
) -> int:
    """A checksum of what decides a run: the starting model, the options and a sample of rows."""
    optimizer = model.optimizer
    settings = (
        model.network.model_dump_json(),
        sorted((name, tuple(shape)) for name, shape in model.inputs.items()),
        model.loss,
        model.epochs,
        optimizer and (optimizer.type, optimizer.steps),
        # A subclass may add fields that the engine never reads.
        training.model_dump_json(include=set(Training.model_fields)),
    )
    checksum = _with_tensors(zlib.crc32(repr(settings).encode()), model.parameters)
    for parameter, state in sorted(optimizer.tensors.items()) if optimizer else ():
        checksum = _with_tensors(zlib.crc32(parameter.encode(), checksum), state)
    for rows in filter(None, (examples, validation)):
        checksum = zlib.crc32(repr((len(rows), rows.has_labels)).encode(), checksum)
        for arrays in (
            rows.inputs,
            rows.lengths,
            {"targets": rows.targets, "weights": rows.weights},
        ):
            samples = {name: _sample(array) for name, array in arrays.items() if array is not None}
            checksum = _with_tensors(checksum, samples)
    return checksum


def format_1_signature(
    model: Model, training: Training, examples: Examples, validation: Examples | None
) -> int:
    """The weaker checksum that format 1 stores. It must never change, or those cannot resume."""
    shapes = sorted((name, tensor.shape) for name, tensor in model.parameters.items())
    options = training.optimizer.type, training.epochs, training.batch_size, training.seed
    checksum = zlib.crc32(repr((shapes, options)).encode())
    for rows in filter(None, (examples, validation)):
        checksum = zlib.crc32(str(len(rows)).encode(), checksum)
        for array in (*rows.inputs.values(), rows.targets):
            if array is not None:
                checksum = zlib.crc32(_sample(array).astype("<f4").tobytes(), checksum)
    return checksum


def _sample(array: Array) -> Array:
    """Evenly spaced rows, so that the checksum's cost does not grow with the dataset."""
    return array[:: 1 + len(array) // _SAMPLED_ROWS]


def _with_tensors(checksum: int, tensors: Mapping[str, Array]) -> int:
    for name in sorted(tensors):
        checksum = zlib.crc32(repr((name, tensors[name].shape)).encode(), checksum)
        checksum = zlib.crc32(tensors[name].astype("<f4", copy=False).tobytes(), checksum)
    return checksum
