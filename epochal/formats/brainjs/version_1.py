"""brain.js 1.x wrote a layer as an object of named units, each with its bias and named weights."""

from typing import Any

from pydantic import BaseModel, Field, StrictFloat

from epochal.model.document import damaged, validated


class _Unit(BaseModel, allow_inf_nan=False):
    bias: StrictFloat
    weights: dict[str, StrictFloat]


class _File(BaseModel):
    inputs: dict[str, Any]
    layers: list[dict[str, _Unit]] = Field(min_length=1)


def as_version_2(document: dict[str, Any]) -> dict[str, Any]:
    """A document that is not of version 1 is returned as it is."""
    layers = document.get("layers")
    last = layers[-1] if isinstance(layers, list) and layers else None
    units = last.values() if isinstance(last, dict) else ()
    if not any(isinstance(unit, dict) and "bias" in unit for unit in units):
        return document
    assert isinstance(layers, list)
    file = validated(_File, {"inputs": layers[0], "layers": layers[1:]})
    names = [list(file.inputs), *map(list, file.layers)]
    converted: list[dict[str, Any]] = [{"weights": [], "biases": []}]
    for number, (before, layer) in enumerate(zip(names, file.layers, strict=False), 1):
        if any(unit.weights.keys() != set(before) for unit in layer.values()):
            cause = f"each unit of layer {number} needs a weight for each unit of the layer before"
            raise damaged(cause, f"layers.{number}")
        weights = [[unit.weights[name] for name in before] for unit in layer.values()]
        converted.append({"weights": weights, "biases": [unit.bias for unit in layer.values()]})
    options = document.get("trainOpts")
    activation = {"activation": document["activation"]} if document.get("activation") else {}
    return {
        "sizes": list(map(len, names)),
        "layers": converted,
        "inputLookup": _lookup(names[0], document.get("inputLookup")),
        "outputLookup": _lookup(names[-1], document.get("outputLookup")),
        "trainOpts": (options if isinstance(options, dict) else {}) | activation,
    }


def _lookup(names: list[str], is_keyed: object) -> dict[str, int] | None:
    """The earliest versions had no flag, and took units that are not numbered for keys."""
    is_numbered = names == list(map(str, range(len(names))))
    return None if is_numbered and not is_keyed else {name: at for at, name in enumerate(names)}
