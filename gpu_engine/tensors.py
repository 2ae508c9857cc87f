"""Tensors in JSON."""

import math
from typing import Annotated, Self

import numpy as np
import pybase64
from pydantic import Field

from gpu_engine.definition.base import Count, Definition, DefinitionError
from gpu_engine.graph.values import Array

_STORED_TYPE = np.dtype("<f4")


class TensorDocument(Definition):
    shape: list[Count] = Field(max_length=8)
    data: Annotated[str, Field(description="Little-endian float32, row-major, in base64")]

    @classmethod
    def of(cls, array: Array) -> Self:
        data = array.astype(_STORED_TYPE, copy=False).tobytes()
        return cls(shape=list(array.shape), data=pybase64.b64encode_as_string(data))

    def array(self, field: str) -> Array:
        """The numbers. `field` names this tensor in an error."""
        try:
            raw = pybase64.b64decode(self.data, validate=True)
        except ValueError as error:
            raise DefinitionError(field, f"The data of {field} is not base64.") from error
        if len(raw) != math.prod(self.shape) * _STORED_TYPE.itemsize:
            raise DefinitionError(field, f"The data of {field} does not fill its shape.")
        array = np.frombuffer(raw, _STORED_TYPE).reshape(self.shape)
        if not np.isfinite(array).all():
            raise DefinitionError(field, f"{field} holds numbers that are not finite.")
        return array
