"""The manual's pages on the engine name all that it has, and their examples work."""

import json
import re
from pathlib import Path
from typing import get_args

import pytest

from gpu_engine import Layer, Network, Training, summarize
from gpu_engine.definition.base import variants_of
from gpu_engine.definition.initializers import Filler
from gpu_engine.definition.losses import LossName, Quantile
from gpu_engine.definition.optimizers import BaseOptimizer
from gpu_engine.definition.schedules import BaseSchedule
from gpu_engine.definition.scope import ParameterSettings

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert found
    return found


def words_of(definition):
    kind = definition.model_fields.get("type")
    return {*definition.model_fields, *get_args(kind and kind.annotation)}


@pytest.mark.parametrize(
    ("page", "definitions", "names"),
    [
        (
            "networks.md",
            [Network, ParameterSettings, *variants_of(Layer), *variants_of(Filler)],
            (),
        ),
        (
            "training.md",
            [Training, Quantile, *variants_of(BaseOptimizer), *variants_of(BaseSchedule)],
            get_args(LossName),
        ),
    ],
)
def test_every_type_and_setting_is_documented(page, definitions, names):
    text = (DOCS / page).read_text()
    words = set(names).union(*map(words_of, definitions))
    assert {word for word in words if f"`{word}`" not in text} == set()


def test_the_example_networks_fit_data():
    shapes = {"input": (4,), "history": (None, 3), "age": (1,)}
    for block in blocks("networks.md", "json"):
        network = Network.model_validate(json.loads(block)).with_outputs(2)
        inputs = {name: shapes[name] for name in network.input_names}
        assert summarize(network, inputs, "mse").output_shape == (2,)


@pytest.mark.parametrize("code", blocks("engine.md", "python"), ids=["training", "gru"])
def test_the_library_examples_hold(code):
    exec(code, {})  # each ends in assertions of its own
