"""What a request may ask for beside the predictions."""

from pydantic import BaseModel, Field

from epochal.problems import Problem


class Extras(BaseModel, extra="forbid"):
    """Fields of a JSON request, parameters beside a file, and keywords of `predict`."""

    interval: float | None = Field(
        None, ge=0.5, le=0.99, description="The share of true values that `intervals` should hold"
    )

    @property
    def asked(self) -> list[str]:
        return [name for name in _NAMES if getattr(self, name)]


_NAMES = tuple(Extras.model_fields)
NO_EXTRAS = Extras()


def no_interval(cause: str) -> Problem:
    return Problem("no_interval", f"The model gives no `interval`: {cause}.", field="interval")
