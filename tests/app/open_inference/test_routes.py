"""The protocol as its unmodified clients speak it."""

import json
import struct

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

from tests.programs import Environment
from tests.service import A_PENGUIN, PENGUINS, Deployment, expect

ROWS = [A_PENGUIN, A_PENGUIN | {"island": "Île de Ré", "body_mass_g": None}]
PREDICT_KEY = "may-only-predict-0123456789"

KSERVE = """
import asyncio, json, sys
import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig

async def main(url, row, headers):
    client = InferenceRESTClient(RESTConfig(protocol="v2"))
    assert await client.is_server_live(url) and await client.is_server_ready(url)
    assert await client.is_model_ready(url, "penguins", headers=headers)
    for is_binary in (False, True):
        inputs = []
        for name, value in row.items():
            is_text = isinstance(value, str)
            inputs.append(InferInput(name, [1, 1], "BYTES" if is_text else "FP64"))
            array = np.array([[value]], object if is_text else float)
            inputs[-1].set_data_from_numpy(array, binary_data=is_binary)
        parameters = {"binary_data_output": is_binary}
        request = InferRequest("penguins", inputs, parameters=parameters)
        answer = await client.infer(url, request, "penguins", headers=headers)
        print(answer.get_output_by_name("probabilities").as_numpy().tolist())

asyncio.run(main(sys.argv[1], *map(json.loads, sys.argv[2:])))
"""


def key():
    """New each time, since Triton's client writes into the headers that it is given."""
    return {"Authorization": f"Bearer {PREDICT_KEY}"}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    keys = {"api_key": "may-do-everything-0123456789", "predict_key": PREDICT_KEY}
    with Deployment(tmp_path_factory.mktemp("v2"), **keys) as deployment:
        api = deployment.serve()
        job = {"name": "penguins", "dataset": api.upload(PENGUINS), "target": "species"}
        for seed in (0, 1):
            api.train(job | {"training": {"seed": seed, "epochs": 20, "members": 1}})
        yield api


@pytest.fixture
def client(api):
    with triton.InferenceServerClient(api.base_url.netloc.decode()) as client:
        yield client


def inputs_for(client, is_binary):
    for spec in client.get_model_metadata("penguins", headers=key())["inputs"]:
        dtype = object if spec["datatype"] == "BYTES" else float
        array = np.array([[row[spec["name"]]] for row in ROWS], dtype)
        tensor = triton.InferInput(spec["name"], list(array.shape), spec["datatype"])
        yield tensor.set_data_from_numpy(array, binary_data=is_binary)


def probabilities(api, reference, rows):
    return [list(own.values()) for own in api.predict(reference, rows)["probabilities"]]


def test_tritons_client_probes_and_reads_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.get_server_metadata(key())["extensions"] == ["binary_tensor_data"]
    assert client.is_model_ready("penguins", "2", key())
    assert not client.is_model_ready("penguins", "3", key())
    metadata = client.get_model_metadata("penguins", "2", key())
    assert metadata["versions"] == ["1", "2"]
    assert {"name": "island", "datatype": "BYTES", "shape": [-1, 1]} in metadata["inputs"]
    assert metadata["outputs"] == [
        {"name": "prediction", "datatype": "BYTES", "shape": [-1, 1]},
        {"name": "probabilities", "datatype": "FP64", "shape": [-1, 3]},
    ]


@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize(("version", "reference"), [("", "penguins:1"), ("2", "penguins:2")])
def test_tritons_client_gets_the_answers_of_predict(api, client, is_binary, version, reference):
    inputs = list(inputs_for(client, is_binary))

    result = client.infer("penguins", inputs, version, request_id="mine", headers=key())

    assert result.as_numpy("probabilities").tolist() == probabilities(api, reference, ROWS)
    assert result.as_numpy("prediction")[0].tolist() == [b"Gentoo"]
    response = result.get_response()
    assert (response["id"], response.get("model_version", "")) == ("mine", version)
    assert "Île de Ré" in response["parameters"]["warnings"]


def test_only_the_outputs_that_are_asked_for_come_and_their_own_flag_wins(client):
    inputs, wanted = (
        list(inputs_for(client, True)),
        triton.InferRequestedOutput("prediction", False),
    )

    result = client.infer("penguins", inputs, outputs=[wanted], headers=key())

    [output] = result.get_response()["outputs"]
    assert (output["shape"], output["data"][0]) == ([2, 1], "Gentoo")


def test_tritons_client_shows_the_cause_of_an_error(client):
    inputs = list(inputs_for(client, True))

    with pytest.raises(InferenceServerException, match="no column 'island'"):
        client.infer("penguins", inputs[1:], headers=key())
    with pytest.raises(InferenceServerException, match="Send a valid key"):
        client.infer("penguins", inputs)
    with pytest.raises(InferenceServerException, match="without compression"):
        client.infer("penguins", inputs, headers=key(), request_compression_algorithm="gzip")


def test_data_may_be_nested_or_null_and_there_may_be_no_rows(api):
    def infer(rows):
        inputs = [
            {"name": name, "datatype": "BYTES" if isinstance(value, str) else "FP32"}
            | {"shape": [len(rows), 1], "data": [[row[name]] for row in rows]}
            for name, value in A_PENGUIN.items()
        ]
        return expect(api.post("/v2/models/penguins/infer", json={"inputs": inputs}))["outputs"][1]

    assert infer(ROWS)["data"] == np.ravel(probabilities(api, "penguins", ROWS)).tolist()
    assert infer([])["shape"] == [0, 3]


@pytest.mark.parametrize(
    ("tensor", "tail", "cause"),
    [
        ({"data": [1, 2]}, b"", "has 2 elements"),
        ({"data": ["1"]}, b"", "holds '1'"),
        ({"data": [300], "datatype": "UINT8"}, b"", "not UINT8"),
        ({"data": [], "shape": [10**12, 0]}, b"", "has 0 elements"),
        ({"data": [], "shape": [0, 10**30]}, b"", "has the shape"),
        ({}, b"", "needs either"),
        ({"data": [1]}, b"12", "belong to no input"),
        ({"parameters": {"binary_data_size": 8}}, b"1234", "has 4 left"),
        ({"parameters": {"binary_data_size": 4}}, b"1234", "middle of an element"),
        ({"parameters": {"binary_data_size": 5}, "datatype": "BYTES"}, b"99999", "middle"),
        (
            {"parameters": {"binary_data_size": 5}, "datatype": "BYTES"},
            struct.pack("<I", 1) + b"\xff",
            "not UTF-8",
        ),
    ],
)
def test_a_broken_tensor_is_refused_with_the_cause(api, tensor, tail, cause):
    inputs = [{"name": "year", "datatype": "FP64", "shape": [1, 1]} | tensor]
    head = json.dumps({"inputs": inputs}).encode()
    headers = {"Inference-Header-Content-Length": str(len(head))}

    response = api.post("/v2/models/penguins/infer", content=head + tail, headers=headers)

    problem = expect(response, 422)
    assert problem["code"] == "invalid_tensor"
    assert cause in problem["error"]


def test_the_root_answers_with_and_without_a_slash(api):
    assert expect(api.get("/v2")) == expect(api.get("/v2/"))
    assert expect(api.get("/v2/?any=1"), 422)["code"] == "unknown_field"


@pytest.mark.install
def test_kserves_client_gets_the_answers_of_predict(api, tmp_path):
    environment = Environment(tmp_path, "kserve==0.21.0")

    output = environment.run(
        "python", "-c", KSERVE, api.base_url, json.dumps(A_PENGUIN), json.dumps(key())
    )

    expected = probabilities(api, "penguins", [A_PENGUIN])
    assert list(map(json.loads, output.splitlines())) == [expected, expected]
