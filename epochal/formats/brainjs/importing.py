"""Reading the JSON that brain.js's `toJSON` writes."""

# ruff: noqa: N815

from itertools import pairwise
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, StrictFloat, StrictInt

from epochal.features.encoders import Encoder, Keys, Tensor
from epochal.features.preprocessing import Input, Preprocessing
from epochal.features.scaling import unchanged
from epochal.features.schema import ColumnSchema
from epochal.features.targets import Values
from epochal.formats.brainjs import version_1
from epochal.limits import Limits
from epochal.model.document import ModelFile, TrainedModel, damaged, validated
from epochal.problems import Notice, Problem
from epochal.spec.brainjs import BrainjsOptions, Count, TrainOptions
from epochal.spec.job import TrainingSpec
from epochal.tables.columns import Array
from epochal.tables.spelling import quote
from epochal.tables.values import LARGEST
from gpu_engine import Model

_GPU_CLASS = "NeuralNetworkGPU"
_OTHER_CLASSES = ("RNN", "GRU", "LSTM", "FeedForward", "Recurrent")
_GPU_LEAKY_FACTOR = 0.01


class _Layer(BaseModel, allow_inf_nan=False):
    weights: list[list[StrictFloat]]
    biases: list[StrictFloat]


class _Options(BaseModel, allow_inf_nan=False):
    activation: Any = None
    binaryThresh: StrictFloat = 0.5


class _File(BaseModel):
    type: Any = None
    sizes: list[Count] = Field(min_length=2, max_length=501)
    layers: list[_Layer]
    inputLookup: dict[str, StrictInt] | None = None
    outputLookup: dict[str, StrictInt] | None = None
    options: _Options = _Options()
    trainOpts: dict[str, Any] = {}


class _Fold(BaseModel):
    error: float
    network: dict[str, Any]


class _CrossValidation(BaseModel):
    sets: list[_Fold] = Field(min_length=1)


def is_brainjs(document: Any) -> bool:
    if not isinstance(document, dict) or "format" in document:
        return False
    is_named = str(document.get("type")).startswith(("NeuralNetwork", *_OTHER_CLASSES))
    return is_named or bool({"sizes", "sets", "trainOpts", "outputLookup"} & document.keys())


def read(document: dict[str, Any], as_written: bool, limits: Limits) -> TrainedModel:
    """`as_written` leaves out the repair of the GPU's leaky ReLU."""
    warnings: list[Notice] = []
    if "sets" in document:
        document = _best_fold(document, warnings)
    _check_kind(document)
    file = validated(_File, version_1.as_version_2(document))
    limits.check_parameters(sum((n + 1) * units for n, units in pairwise(file.sizes)))
    options, parameters = _options(file), _parameters(file)
    if file.type == _GPU_CLASS and options.activation == "leaky-relu" and not as_written:
        options = options.model_copy(update={"activation": "relu"})
        parameters = {name: values * _GPU_LEAKY_FACTOR for name, values in parameters.items()}
        detail = (
            "brain.js's GPU class computes 0.01 * relu where it means leaky-relu. To keep its "
            "answers, the model now has `relu`, and weights a hundredth the size. If it was really "
            "trained on the CPU, import it with ?as_written=true."
        )
        warnings.append(Notice(code="leaky_relu_converted", detail=detail))
    if file.type == _GPU_CLASS and file.sizes[0] > file.sizes[1]:
        detail = (
            f"brain.js's GPU class trains on only the first {file.sizes[1]} of this model's "
            f"{file.sizes[0]} inputs. Check its answers, or train it further."
        )
        warnings.append(Notice(code="inputs_cut_in_training", detail=detail))
    return _model(file, options, parameters).with_fields(warnings=warnings)


def _best_fold(document: dict[str, Any], warnings: list[Notice]) -> dict[str, Any]:
    folds = validated(_CrossValidation, document).sets
    best = min(reversed(range(len(folds))), key=lambda at: folds[at].error)
    detail = f"Of {len(folds)} folds, fold {best + 1} has the lowest `error`, and was taken."
    warnings.append(Notice(code="fold_chosen", detail=detail))
    return folds[best].network


def _check_kind(document: dict[str, Any]) -> None:
    if str(document.get("type")).startswith(_OTHER_CLASSES):
        detail = (
            f"This is a brain.js {quote(document['type'])}. Only NeuralNetwork and "
            "NeuralNetworkGPU can be imported."
        )
        raise Problem("foreign_model", detail, field="type")


def _options(file: _File) -> BrainjsOptions:
    given = {"activation": file.options.activation or "sigmoid"} | {
        name: value
        for name, value in file.trainOpts.items()
        if name in TrainOptions.model_fields and value is not None
    }
    return BrainjsOptions(
        **dict(validated(TrainOptions, given, "trainOpts")),
        inputSize=file.sizes[0],
        hiddenLayers=file.sizes[1:-1],
        outputSize=file.sizes[-1],
        binaryThresh=file.options.binaryThresh,
    )


def _parameters(file: _File) -> dict[str, Array]:
    if len(file.layers) != len(file.sizes):
        cause = f"it has {len(file.layers)} layers, and `sizes` has {len(file.sizes)}"
        raise damaged(cause, "layers")
    parameters = {}
    for at, (inputs, units) in enumerate(pairwise(file.sizes)):
        layer, field = file.layers[at + 1], f"layers.{at + 1}"
        if len(layer.weights) != units or set(map(len, layer.weights)) != {inputs}:
            cause = f"by `sizes`, {field}.weights must be {units} lists of {inputs} numbers"
            raise damaged(cause, f"{field}.weights")
        if len(layer.biases) != units:
            raise damaged(f"by `sizes`, {field}.biases must be {units} numbers", f"{field}.biases")
        for name, values in ("weight", np.array(layer.weights).T), ("bias", np.array(layer.biases)):
            if np.abs(values).max() > LARGEST:
                raise damaged(f"{field} holds a number too large for float32", field)
            parameters[f"{at}.{name}"] = np.ascontiguousarray(values, np.float32)
    return parameters


def _side(name: str, lookup: dict[str, int] | None, width: int) -> tuple[ColumnSchema, list[str]]:
    """The input's or output's column and, if it is keyed, its names in the order of the units."""
    if lookup is None:
        return ColumnSchema(name=name, type="array", shape=(width,)), []
    if sorted(lookup.values()) != list(range(width)):
        field = f"{name}Lookup"
        raise damaged(f"{field} must hold each column from 0 to {width - 1} once", field)
    return ColumnSchema(name=name, type="keyed"), sorted(lookup, key=lookup.__getitem__)


def _model(file: _File, options: BrainjsOptions, parameters: dict[str, Array]) -> TrainedModel:
    inputs, *hidden, outputs = file.sizes
    feature, keys = _side("input", file.inputLookup, inputs)
    target, target_keys = _side("output", file.outputLookup, outputs)
    encoder: Encoder = (
        Keys(column=feature.name, keys=keys, scaling=unchanged([0.0]))
        if keys
        else Tensor(column=feature.name, shape=(inputs,), scaling=unchanged([0.0]))
    )
    preprocessing = Preprocessing(
        columns=[feature], inputs=[Input(name=feature.name, encoders=[encoder])]
    )
    network = Model(options.network(hidden, outputs), preprocessing.shapes, "brainjs", parameters)
    stored = ModelFile(
        task="regression",
        preprocess="none",
        preprocessing=preprocessing,
        targets=[Values.unscaled(target, target_keys or None)],
        training=TrainingSpec(**options.training()),
        brainjs=options,
        metrics={},
        networks=[network.to_document()],
    )
    return TrainedModel(stored, [network])
