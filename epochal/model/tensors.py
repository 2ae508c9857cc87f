"""A model's inputs and outputs as named tensors, alike in /v2 and in ONNX.

Numbers are FP64, since a column may need more digits than float32 has until it is centred. NaN is
a missing number, and the empty string a missing label.
"""

from typing import Literal

import numpy as np
from pydantic import BaseModel

from epochal.features.encoders import Keys
from epochal.features.schema import ColumnSchema
from epochal.features.targets import Classes, Label, Target
from epochal.model.document import ModelFile
from epochal.tables.columns import TEXT_TYPES, Array

ANY = -1

Datatype = Literal["BOOL", "INT64", "FP64", "BYTES"]


class TensorSpec(BaseModel, frozen=True):
    name: str
    datatype: Datatype
    shape: list[int]


Outputs = list[tuple[TensorSpec, Array]]


def input_tensors(file: ModelFile) -> list[TensorSpec]:
    """One for each column of `input_schema`, in that order.

    A boolean is 1 or 0, a datetime is seconds since 1970 (UTC), and a keyed column has a place for
    each of `keys_of`. A sequence that is shorter than its tensor ends in steps of NaN.
    """
    return [_input(file, column) for column in file.input_schema]


def keys_of(file: ModelFile, column: str) -> list[str]:
    encoders = (encoder for each in file.preprocessing.inputs for encoder in each.encoders)
    return next((e.keys for e in encoders if isinstance(e, Keys) and e.column == column), [])


def _input(file: ModelFile, column: ColumnSchema) -> TensorSpec:
    is_text = column.type in TEXT_TYPES
    shape = [len(keys_of(file, column.name))] if column.type == "keyed" else _row_shape(column)
    return TensorSpec(
        name=column.name, datatype="BYTES" if is_text else "FP64", shape=[ANY, *shape]
    )


def target_tensors(file: ModelFile, target: Target) -> list[TensorSpec]:
    """The target's prediction and, if it has classes, their probabilities in their order."""
    suffix = f"_{target.column.name}" if len(file.targets) > 1 else ""
    rows = [ANY, ANY] if file.per_step else [ANY]

    def tensor(name: str, datatype: Datatype, shape: list[int]) -> TensorSpec:
        name += suffix
        while name in file.feature_names:  # in ONNX, no two tensors share a name
            name += "_"
        return TensorSpec(name=name, datatype=datatype, shape=rows + shape)

    if isinstance(target, Classes):
        return [
            tensor("prediction", _label_type(target.classes), [1]),
            tensor("probabilities", "FP64", [len(target.classes)]),
        ]
    shape = [len(target.keys)] if target.keys else _row_shape(target.column)
    return [tensor("probabilities" if target.are_tags else "prediction", "FP64", shape)]


def typed_labels(target: Classes) -> Array:
    """The classes, in the one type that holds them all."""
    datatype = _label_type(target.classes)
    if datatype == "BYTES":
        return np.array(target.names, object)
    return np.array(target.classes, np.float64 if datatype == "FP64" else None)


def _row_shape(column: ColumnSchema) -> list[int]:
    return [size or ANY for size in column.shape or (1,)]


def _label_type(labels: list[Label]) -> Datatype:
    """BYTES holds `Classes.names`."""
    kinds = set(map(type, labels))
    if kinds == {bool}:
        return "BOOL"
    if kinds == {int} and all(abs(int(label)) < 2**63 for label in labels):
        return "INT64"
    return "FP64" if kinds <= {int, float} else "BYTES"
