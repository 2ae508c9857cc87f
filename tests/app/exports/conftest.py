import pytest

pytest.register_assert_rewrite("tests.app.exports.runtimes")

from tests.app.exports.runtimes import Node  # noqa: E402


@pytest.fixture(scope="session")
def node():
    node = Node()
    with node.process:
        yield node
