"""Writing a model as brain.js JSON, if brain.js would then answer as the model does."""

from typing import Any, get_args

import numpy as np
import orjson

from epochal.features.encoders import Keys, Numbers, Tensor
from epochal.features.targets import Classes, Values
from epochal.kinds import kind_of_model
from epochal.model.document import ModelFile, TrainedModel
from epochal.problems import Problem
from epochal.spec.brainjs import ActivationName, BrainjsOptions, TrainOptions
from epochal.tables.columns import Array
from epochal.tables.spelling import quote
from gpu_engine import ActivationSettings, Dense, Dropout, Model
from gpu_engine.definition.losses import rule_of

_NO_MOMENTUM = 1e-30  # brain.js refuses 0
_LINEAR = ActivationSettings(type="linear")


def write(model: TrainedModel) -> bytes:
    file = model.file
    if not kind_of_model(file).answers_each_row:
        raise _refusal("it makes windows of a series")
    if len(model.members) > 1:
        raise _refusal(f"it is the mean of {len(model.members)} networks")
    activation, layers = _layers(model.network)
    input_names, output_names = _input_names(file), _output_names(file, activation)
    options = file.brainjs or _options_for(activation)
    training = options.model_dump(include=set(TrainOptions.model_fields), exclude_none=True)
    sizes = [len(layers[0][0]), *(len(bias) for _, bias in layers)]
    document = {
        "type": "NeuralNetwork",
        "sizes": sizes,
        "layers": [{"weights": [], "biases": []}]
        + [{"weights": weight.T.tolist(), "biases": bias.tolist()} for weight, bias in layers],
        **_lookup("input", input_names),
        **_lookup("output", output_names),
        "options": {
            "inputSize": sizes[0],
            "outputSize": sizes[-1],
            "binaryThresh": options.binaryThresh,
            "hiddenLayers": sizes[1:-1],
        },
        "trainOpts": training | {"momentum": options.momentum or _NO_MOMENTUM},
    }
    return orjson.dumps(document)


def _refusal(cause: str) -> Problem:
    detail = f"brain.js could not reproduce this model's answers: {cause}."
    return Problem("cannot_export", detail, field="format")


def _lookup(side: str, names: list[str]) -> dict[str, Any]:
    lookup = {name: at for at, name in enumerate(names)}
    if len(lookup) < len(names) or "__proto__" in lookup:
        raise _refusal(f"the names of its {side}s cannot be the keys of one JavaScript object")
    return {f"{side}Lookup": lookup or None, f"{side}LookupLength": len(lookup)}


def _layers(model: Model) -> tuple[ActivationSettings, list[tuple[Array, Array]]]:
    """The one activation, and each layer's weight and bias."""
    if (link := rule_of(model.loss).link) in ("softmax", "exp"):
        raise _refusal(f"it ends with {link}, which brain.js does not have")
    activations: list[ActivationSettings] = []
    layers = []
    for at, layer in enumerate(model.network.layers):
        name = layer.name or str(at)
        is_shared = any(settings.name for settings in layer.params or ())
        if layer.inputs or is_shared:
            raise _refusal(f"layer {name} is wired by name or shares its weights")
        activation = (
            layer if isinstance(layer, ActivationSettings) else getattr(layer, "activation", None)
        )
        if isinstance(activation, str):
            activation = ActivationSettings.model_validate({"type": activation})
        is_activation = layer is activation or layer.type == "activation"
        if activation and isinstance(layer, Dense):
            weight = model.parameters[f"{name}.weight"]
            layers.append((weight, model.parameters.get(f"{name}.bias", np.zeros(len(weight.T)))))
            activations.append(_plain(activation))
        elif activation and is_activation and activations[-1:] == [_LINEAR]:
            activations[-1] = _plain(activation)
        elif not isinstance(layer, Dropout):
            raise _refusal(f"layer {name} is {layer.type}, and brain.js has only dense layers")
    if model.loss == "binary_cross_entropy" and activations:
        if activations[-1].type != "sigmoid" and activations[-1] != _LINEAR:
            raise _refusal(f"it ends with {activations[-1].type} and then sigmoid")
        activations[-1] = ActivationSettings(type="sigmoid")
    if len(set(activations)) != 1 or not _is_in_brainjs(activations[0]):
        raise _refusal(
            f"its layers have the activations {[each.type for each in activations]}, and brain.js "
            "has one for all layers, the last included: sigmoid, tanh, relu or leaky-relu"
        )
    return activations[0], layers


def _plain(activation: ActivationSettings) -> ActivationSettings:
    """The function alone, with its default written out, so that equal ones compare equal."""
    defaults = {"alpha": 0.01} if activation.type == "leaky_relu" else {}
    return ActivationSettings(type=activation.type, **defaults | activation.settings)


def _is_in_brainjs(activation: ActivationSettings) -> bool:
    has_name = activation.type.replace("_", "-") in get_args(ActivationName)
    return has_name and (activation.alpha is None or 0 < activation.alpha < 1)


def _options_for(activation: ActivationSettings) -> BrainjsOptions:
    alpha = {"leakyReluAlpha": activation.alpha} if activation.alpha else {}
    return BrainjsOptions.model_validate({"activation": activation.type.replace("_", "-"), **alpha})


def _input_names(file: ModelFile) -> list[str]:
    """The keys of the object that `run` takes, or none if it takes a list."""
    first, *others = [encoder for each in file.preprocessing.inputs for encoder in each.encoders]
    is_flat = not isinstance(first, Tensor) or (len(first.shape) == 1 and first.steps is None)
    is_reshaped = any(each.shape for each in file.networks[0].network.inputs or ())
    if others or is_reshaped or not is_flat or not isinstance(first, Numbers | Keys | Tensor):
        raise _refusal("its input is not one flat list, one keyed object or number columns alone")
    if not first.scaling.is_identity or (isinstance(first, Numbers) and first.flagged):
        raise _refusal('it scales its inputs. Train it with `"preprocess": "none"`')
    if isinstance(first, Tensor):
        return []
    return first.keys if isinstance(first, Keys) else first.columns


def _output_names(file: ModelFile, activation: ActivationSettings) -> list[str]:
    """The keys of the object that `run` gives, or none if it gives a list."""
    names = []
    for target in file.targets:
        name = quote(target.column.name)
        if isinstance(target, Classes):
            if len(file.targets) > 1 or target.outputs > 1 or activation.type != "sigmoid":
                raise _refusal(f"it turns its outputs into probabilities of the labels in {name}")
            if target.threshold:
                raise _refusal(f"it has a threshold for {name}")
            if target.calibration or target.weights:
                advice = 'Train it with `"calibrate": false`'
                raise _refusal(f"it calibrates the probabilities of {name}. {advice}")
            return target.names[1:]
        if target.are_tags:
            raise _refusal(f"it turns its outputs into the tags in {name}")
        if not target.is_unscaled or (target.low, target.high) != (None, None):
            raise _refusal(f'it scales {name}. Train it with `"preprocess": "none"`')
        if len(target.column.shape or ()) > 1 or (target.column.shape and len(file.targets) > 1):
            raise _refusal(f"{name} is not its only target, or not a flat list")
        names += _keys_of(target)
    return names


def _keys_of(target: Values) -> list[str]:
    return target.keys or ([] if target.column.shape else [target.column.name])
