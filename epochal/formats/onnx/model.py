"""The whole graph: columns in, each member's network, answers out."""

from functools import partial

import orjson
from onnx import ValueInfoProto, checker, helper

from epochal.features.targets import Classes, Target
from epochal.formats.graphs import Graphs
from epochal.formats.onnx.layers import whole_layer
from epochal.formats.onnx.nodes import (
    BOOL,
    DOUBLE,
    FLOAT,
    INT64,
    ML_DOMAIN,
    ONNX,
    STRING,
    Nodes,
    OnnxValue,
)
from epochal.formats.onnx.primitives import Translation
from epochal.formats.values import CannotExport
from epochal.kinds import kind_of_model
from epochal.model.document import ModelFile, TrainedModel
from epochal.model.tensors import ANY, TensorSpec, input_tensors, keys_of, target_tensors
from epochal.tables.spelling import quote
from gpu_engine.definition.activations import name_of
from gpu_engine.graph.order import leaves
from gpu_engine.graph.values import Input, Value

_OPSETS = [helper.make_opsetid("", 18), helper.make_opsetid(ML_DOMAIN, 2)]
_IR_VERSION = 8
_TYPES = {"BOOL": BOOL, "INT64": INT64, "FP64": DOUBLE, "BYTES": STRING}


def write(model: TrainedModel, model_id: str) -> bytes:
    graphs, file = Graphs.of(model, ONNX), model.file
    _check(model)
    inputs, outputs = input_tensors(file), kind_of_model(model.file).output_tensors(file)
    prefix = "_"
    while any(spec.name.startswith(prefix) for spec in inputs):
        prefix += "_"
    nodes = Nodes(prefix)
    columns = {spec.name: OnnxValue(spec.name, _TYPES[spec.datatype]) for spec in inputs}

    mean = nodes.cast(_mean_output(nodes, columns, graphs, model), DOUBLE)
    decoding = Translation(nodes, DOUBLE, columns, {graphs.mean: mean})
    answers = [
        answer
        for target, decoded in zip(file.targets, decoding.translate(graphs.decoded), strict=True)
        for answer in _answers(nodes, file, target, decoded)
    ]
    kept = nodes.needed_for(
        [nodes.named(answer, spec.name) for answer, spec in zip(answers, outputs, strict=True)]
    )
    graph = helper.make_graph(
        kept,
        model_id,
        [_described(spec, f"steps_{spec.name}") for spec in inputs],
        [_described(spec, f"steps_{file.per_step}") for spec in outputs],
        nodes.initializers(kept),
    )
    written = helper.make_model(
        graph, opset_imports=_OPSETS, ir_version=_IR_VERSION, producer_name="Epochal"
    )
    helper.set_model_props(written, {"labels": orjson.dumps(_labels(file)).decode()})
    return bytes(written.SerializeToString())


def _check(model: TrainedModel) -> None:
    for column in model.file.preprocessing.columns:
        if column.type == "text":
            cause = f"it has no operators that cut {quote(column.name)} into words and hash them"
            raise CannotExport(ONNX, f"{cause}. Export the model as `javascript`")
        if column.type == "tags":
            cause = f"it has no operators that split the tags in {quote(column.name)}"
            raise CannotExport(ONNX, f"{cause}. Export the model as `javascript`")
        if not column.name:
            raise CannotExport(ONNX, "a tensor needs a name, and a column has none")
    size = sum(weights.nbytes for member in model.members for weights in member.parameters.values())
    if size > 0.9 * checker.MAXIMUM_PROTOBUF:
        raise CannotExport(ONNX, "its weights do not fit into a file of 2 GB")


def _mean_output(
    nodes: Nodes, columns: dict[str, OnnxValue], graphs: Graphs, model: TrainedModel
) -> OnnxValue:
    needed = leaves([graphs.prediction], Input)
    encoded = Translation(nodes, DOUBLE, columns).translate([graphs.feeds[x.name] for x in needed])
    context, outputs = graphs.context, []
    # Runtimes' Sigmoid has an absolute error of 1e-7, which swamps a small probability.
    last = context.activated.get(graphs.prediction)
    if last and name_of(last.activation) == "sigmoid":
        del context.activated[graphs.prediction]
    # The engine pools before it adds the bias, so its graph may lack ONNX's pooling inputs.
    results = [*(pooling.x for pooling in context.poolings.values()), graphs.prediction]
    for member in model.members:
        fed: dict[Value, OnnxValue] = dict(zip(needed, encoded, strict=True))
        native_operator = partial(whole_layer, context)
        network = Translation(nodes, FLOAT, columns, fed, member.parameters, native_operator)
        outputs.append(network.translate(results)[-1])
    return nodes.add("Mean", *outputs) if len(outputs) > 1 else outputs[0]


def _answers(nodes: Nodes, file: ModelFile, target: Target, decoded: OnnxValue) -> list[OnnxValue]:
    prediction, *_ = target_tensors(file, target)
    if isinstance(target, Classes):
        label_type = _TYPES[prediction.datatype]
        labels = nodes.constant(
            target.names if label_type == STRING else target.classes, label_type
        )
        weighted = decoded
        if weights := target.choice_weights:
            weighted = nodes.add("Mul", decoded, nodes.constant(weights, DOUBLE))
        chosen = nodes.add("ArgMax", weighted, type=INT64, axis=-1)
        return [nodes.add("Gather", labels, chosen), decoded]
    if len(target.column.shape or ()) < 2:
        return [decoded]
    return [nodes.reshape(decoded, [max(extent, 0) for extent in prediction.shape])]


def _described(spec: TensorSpec, steps: str) -> ValueInfoProto:
    shape = ["rows", *(steps if extent == ANY else extent for extent in spec.shape[1:])]
    return OnnxValue(spec.name, _TYPES[spec.datatype]).described(shape)


def _labels(file: ModelFile) -> dict[str, list[str]]:
    """What the places of a tensor's last axis stand for, where they have names."""
    labels = {column.name: keys_of(file, column.name) for column in file.preprocessing.columns}
    for target in file.targets:
        names = target.names if isinstance(target, Classes) else target.keys
        labels[target_tensors(file, target)[-1].name] = names or []
    return {name: axis_labels for name, axis_labels in labels.items() if axis_labels}
