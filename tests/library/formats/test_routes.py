import json
import re
import subprocess
import sys

import pytest
from jsonschema import Draft202012Validator

from epochal.formats import schema
from epochal.formats.writing import WRITERS
from gpu_engine import Network
from tests.gpu_engine.cases import make_case
from tests.gpu_engine.test_differentiation import CASES
from tests.library.formats.runtimes import assert_same
from tests.library.formats.test_layers import as_trained
from tests.programs import find_program
from tests.service import A_PENGUIN, PENGUINS, ROOT, expect, expect_problem, on_sqlite
from tests.tabular import refused

FROZEN = sorted((ROOT / "tests" / "frozen").glob("*/*.model.json"))


def example(language):
    page = (ROOT / "docs" / "exports.md").read_text()
    return re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1]


@on_sqlite
def test_the_default_model_leaves_the_service_with_its_answers(api, tmp_path):
    model = api.train({"dataset": api.upload(PENGUINS), "target": "species"})["model_id"]
    expected = api.predict(model, [A_PENGUIN])
    for format, suffix, media_type, command in [
        ("onnx", "onnx", "application/octet-stream", [sys.executable, "-c", example("python")]),
        (
            "javascript",
            "mjs",
            "text/javascript",
            [find_program("node"), "--input-type=module", "-e", example("js")],
        ),
    ]:
        response = api.get(f"/models/{model}/export", params={"format": format})
        assert response.headers["content-type"].startswith(media_type)
        assert f'"{model}.{suffix}"' in response.headers["content-disposition"]
        (tmp_path / f"penguins.{suffix}").write_bytes(response.content)

        printed = subprocess.check_output(command, cwd=tmp_path, text=True).split()

        label = expected["predictions"][0]
        assert_same([printed[0], float(printed[1])], [label, expected["probabilities"][0][label]])
        problem = expect_problem(
            api.post("/models", content=response.content), 422, "foreign_model"
        )
        assert format in problem["detail"].lower()

    Draft202012Validator(expect(api.get("/schemas/model.json"))).validate(api.export(model))


def test_without_its_extra_onnx_is_refused_with_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with refused("missing_extra", '".[onnx]"'):
        WRITERS["onnx"].write(as_trained(*make_case(*CASES["dense"]))[0], "m")


def test_the_published_schema_is_current():
    published = json.loads((ROOT / "docs" / "model.schema.json").read_text())
    Draft202012Validator.check_schema(published)
    assert published == schema.of_model_file(), (
        "run: python -m epochal.formats.schema > docs/model.schema.json"
    )


@pytest.mark.parametrize("path", FROZEN, ids=lambda path: path.name)
def test_the_schema_takes_stored_models_and_no_damaged_ones(path):
    validator, document = Draft202012Validator(schema.of_model_file()), json.loads(path.read_text())
    validator.validate(document)
    for change in ({"version": 3}, {"novelty": 1}, {"targets": [{"type": "ranks"}]}):
        assert not validator.is_valid(change | {k: document[k] for k in document.keys() - change})
    del document["format"]
    assert not validator.is_valid(document)


def test_the_schema_takes_every_layer():
    layers = [layer for layers, _ in CASES.values() for layer in layers]
    validator = Draft202012Validator(schema.of_model_file())
    network = validator.evolve(schema={"$ref": "#/$defs/Network"})
    network.validate(Network(layers=layers).model_dump(mode="json"))
