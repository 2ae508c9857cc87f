"""What a network would be and cost, found without allocating it."""

from collections.abc import Mapping

from pydantic import BaseModel

from gpu_engine.compiler.memory import FLOAT_BYTES
from gpu_engine.compiler.plan import plan
from gpu_engine.definition.base import Shape
from gpu_engine.definition.losses import Loss
from gpu_engine.definition.network import Network
from gpu_engine.definition.scope import LayerSummary
from gpu_engine.definition.training import Training
from gpu_engine.lowering.forward import Forward
from gpu_engine.session import TRAIN, loss_program


class Summary(BaseModel):
    layers: list[LayerSummary]
    output_shape: Shape
    parameters: int
    vocabularies: dict[str, int]
    """For each input that an embedding reads: the number that its indices must stay below."""


def summarize(network: Network, inputs: Mapping[str, Shape], loss: Loss) -> Summary:
    forward = Forward(network, inputs, loss, training=False)
    layers, limits = forward.context.layers, forward.context.index_limits
    return Summary(
        layers=layers,
        output_shape=forward.context.row_shape(forward.output),
        parameters=sum(layer.parameters for layer in layers),
        vocabularies={
            name: limits[value.name]
            for name, value in forward.inputs.items()
            if value.name in limits
        },
    )


def estimate_memory(
    network: Network, inputs: Mapping[str, Shape], loss: Loss, training: Training
) -> int:
    """Bytes of the arena for training at the full batch size."""
    forward = Forward(network, inputs, loss, training=True)
    program = loss_program(forward, training, training.batch_size, labels=False, weighted=False)
    return plan({TRAIN: program}, for_caches=True).arena.size * FLOAT_BYTES
