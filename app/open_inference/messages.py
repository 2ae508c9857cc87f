"""The protocol's JSON. Clients add `parameters` of their own, which are ignored."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt

from epochal.model.tensors import TensorSpec

Datatype = Literal[
    "BOOL",
    "UINT8",
    "UINT16",
    "UINT32",
    "UINT64",
    "INT8",
    "INT16",
    "INT32",
    "INT64",
    "FP16",
    "FP32",
    "FP64",
    "BYTES",
]


class TensorParameters(BaseModel):
    binary_data_size: NonNegativeInt | None = Field(None, description="Its bytes after the JSON")


class TensorMessage(BaseModel, extra="forbid"):
    name: str
    datatype: Datatype
    shape: list[Annotated[int, Field(ge=0, strict=True)]] = Field(min_length=1, max_length=8)
    data: list[Any] | None = Field(None, description="Flat or nested, row by row")
    parameters: TensorParameters | None = None


class OutputParameters(BaseModel):
    binary_data: bool | None = None


class WantedOutput(BaseModel, extra="forbid"):
    name: str
    parameters: OutputParameters | None = None


class RequestParameters(BaseModel):
    binary_data_output: bool = False


class InferenceRequest(BaseModel, extra="forbid"):
    id: str | None = None
    model_name: str | None = Field(None, description="Ignored: the URL names the model")
    inputs: list[TensorMessage] = Field(description="One for each of the model's columns")
    outputs: list[WantedOutput] | None = Field(None, description="Left out: all")
    parameters: RequestParameters | None = None


class ResponseParameters(BaseModel):
    model_id: str
    warnings: str | None = Field(None, description="One a line, as `code: detail`")


class InferenceResponse(BaseModel):
    id: str
    model_name: str
    model_version: str | None = Field(None, description="If the URL names one")
    parameters: ResponseParameters
    outputs: list[TensorMessage]


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class ServerState(BaseModel):
    # The specification has `live` in both probes, and KServe's client reads `ready`.
    live: bool = True
    ready: bool = True


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]


class ModelState(BaseModel):
    name: str
    ready: bool
