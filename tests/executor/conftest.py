import uuid
from contextlib import ExitStack

import pytest

from tests.executor.harness import HERE, App, Program
from tests.support.server import ServerProcess


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with ServerProcess(f"sqlite:///{folder}/tickwheel.db", folder) as server:
        yield server
    assert "Traceback" not in server.log(), server.log()


@pytest.fixture
def launch(tmp_path):
    """Starts `python ARGUMENTS`, with capitalised keywords as its variables."""
    with ExitStack() as stack:

        def start(*arguments, cwd=HERE, **env):
            program = Program(arguments, tmp_path / f"{uuid.uuid4().hex}.out", cwd, {"SCRATCH": str(tmp_path), **env})
            stack.callback(program.end)
            return program

        yield start


@pytest.fixture
def app(shared_server, launch):
    return App(shared_server, f"app-{uuid.uuid4().hex[:8]}", launch)
