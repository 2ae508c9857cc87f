"""Train a neural network on a table, in this process or on an Epochal service.

model = epochal.fit(frame, target="churn")
model.predict(frame)
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from epochal.client.client import Client
    from epochal.client.connection import ServiceUnavailable
    from epochal.interface import EpochalWarning, Model
    from epochal.local import fit, load
    from epochal.problems import Problem

__all__ = ["Client", "EpochalWarning", "Model", "Problem", "ServiceUnavailable", "fit", "load"]

# Imported on first use, so that the command line starts without NumPy and polars.
_MODULES = {
    "Client": "client.client",
    "EpochalWarning": "interface",
    "Model": "interface",
    "Problem": "problems",
    "ServiceUnavailable": "client.connection",
    "fit": "local",
    "load": "local",
}

if not TYPE_CHECKING:  # to a type checker, any other name stays an error

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'epochal' has no attribute {name!r}")
        return getattr(import_module(f"epochal.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
