"""Marks each case that runs on the `cuda` back end, so that `make test-cuda` finds it."""

import pytest

from gpu_engine import find_gpus
from tests.gpu_engine.cases import CUDA
from tests.programs import find_program


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if hasattr(item, "callspec") and item.callspec.params.get("backend") is CUDA:
            item.add_marker(pytest.mark.cuda)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not find_gpus():
        find_program("g++")  # for the emulator
