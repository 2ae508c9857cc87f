"""What all definition classes share."""

import operator
from collections.abc import Iterator
from functools import reduce
from typing import Annotated, Any, Literal, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

type Shape = tuple[int | None, ...]
"""The shape of one row. A leading None is a sequence of varying length."""

LARGEST_SETTING = 1e30  # leaves room below the largest float32

Count = Annotated[int, Field(ge=1, lt=2**31)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Number = Annotated[float, Field(ge=-LARGEST_SETTING, le=LARGEST_SETTING)]
Positive = Annotated[float, Field(gt=0, le=LARGEST_SETTING)]
NonNegative = Annotated[float, Field(ge=0, le=LARGEST_SETTING)]

OMIT_IF_NONE = Field(exclude_if=lambda value: value is None)


class Definition(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class DefinitionError(ValueError):
    """A definition that cannot work, or does not fit the data. `field` is the part at fault."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


def variants_of(base: type[Definition]) -> Iterator[type[Definition]]:
    """Every class below `base` that fixes its `type`, so that a new one needs no registration."""
    for subclass in base.__subclasses__():
        if get_origin(subclass.model_fields["type"].annotation) is Literal:
            yield subclass
        yield from variants_of(subclass)


def any_of(base: type[Definition], default: str | None = None) -> Any:
    """The annotation for any variant of `base`, told apart by `type`. The type alone will do."""

    def with_type(given: Any) -> Any:
        if isinstance(given, str):
            return {"type": given}
        return {"type": default, **given} if default and isinstance(given, dict) else given

    variants = reduce(operator.or_, variants_of(base))
    return Annotated[variants, Field(discriminator="type"), BeforeValidator(with_type)]


def describe_shape(shape: Shape) -> str:
    return "[" + ", ".join("varying" if extent is None else str(extent) for extent in shape) + "]"
