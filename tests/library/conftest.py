import pytest

pytest.register_assert_rewrite("tests.library.formats.runtimes")

from tests.library.formats.runtimes import Node  # noqa: E402


@pytest.fixture(scope="session")
def node():
    node = Node()
    with node.process:
        yield node
