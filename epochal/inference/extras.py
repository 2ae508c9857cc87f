"""What a request may ask for beside the predictions."""

from pydantic import BaseModel, Field

from epochal.problems import Problem


class Extras(BaseModel, extra="forbid"):
    """Fields of a JSON request, parameters beside a file, and keywords of `predict`."""

    interval: float | None = Field(
        None, ge=0.5, le=0.99, description="The share of true values that `intervals` should hold"
    )
    # No default but None, since generated clients would put it into every URL.
    explain: bool | None = Field(
        None, description="Add `reasons`: each column's share of each answer"
    )
    layer: str | None = Field(
        None,
        min_length=1,
        coerce_numbers_to_str=True,
        description="Add `embeddings`: the output of the layer of this name",
    )

    @property
    def asked(self) -> list[str]:
        return [name for name in _NAMES if getattr(self, name)]

    def refuse_all_but_interval(self, cause: str) -> None:
        if self.explain:
            raise no_reasons(cause)
        if self.layer:
            raise no_embeddings(cause)


_NAMES = tuple(Extras.model_fields)
NO_EXTRAS = Extras()


def no_interval(cause: str) -> Problem:
    return Problem("no_interval", f"The model gives no `interval`: {cause}.", field="interval")


def no_reasons(cause: str) -> Problem:
    return Problem("no_reasons", f"The model cannot `explain`: {cause}.", field="explain")


def no_embeddings(cause: str) -> Problem:
    return Problem("no_embeddings", f"The model gives no such `layer`: {cause}.", field="layer")
