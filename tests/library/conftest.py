import pytest

from tests.library.formats.runtimes import Node


@pytest.fixture(scope="session")
def node():
    node = Node()
    with node.process:
        yield node
