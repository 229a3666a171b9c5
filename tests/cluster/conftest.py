from contextlib import ExitStack

import pytest

from tests.support.server import ServerProcess
from tests.support.waiting import wait_for


@pytest.fixture(params=["postgresql", "mysql"])
def shared_url(request):
    """An empty database of each kind that a cluster can use."""
    return request.getfixturevalue(request.param).new_database()


@pytest.fixture
def stack():
    with ExitStack() as exits:
        yield exits


@pytest.fixture
def start_nodes(tmp_path):
    """Starts a node for each URL, all at the same moment."""
    nodes = []

    def start(*urls, arguments=(), env=None):
        new = [ServerProcess(url, tmp_path, *arguments, env=env).start(wait=False) for url in urls]
        nodes.extend(new)
        for node in new:
            wait_for(node.is_ready)
        return new

    yield start
    for node in nodes:
        node.kill()
    for node in nodes:
        assert "Traceback" not in node.log(), node.log()
