import json
import time
from types import SimpleNamespace

import pytest

from tickwheel.cli import main
from tickwheel.cli.local import child_command, local_server
from tickwheel.model.documents import DOCUMENT


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with local_server(f"sqlite:///{tmp_path_factory.mktemp('cli')}/db", 0) as server:
        server.client.apply(DOCUMENT.validate_python({"apps": [{"name": "demo"}]}))
        settings = {"TICKWHEEL_SERVER": server.url, "TICKWHEEL_TOKEN": server.client.new_token("demo")}
        with child_command(["executor", "tickwheel.cli.demo_app:executor"], settings) as executor:
            while not any(found.online for found in server.client.executors("demo")):
                executor.check()
                time.sleep(0.05)
            yield server


@pytest.fixture
def tickwheel(node, monkeypatch, capsys):
    monkeypatch.setenv("TICKWHEEL_SERVER", node.url)
    monkeypatch.setenv("TICKWHEEL_TOKEN", node.token)

    def run(*args, status=0):
        with pytest.raises(SystemExit) as stop:
            main([str(arg) for arg in args])
        out, err = capsys.readouterr()
        assert stop.value.code == status, out + err
        return json.loads(out) if "--json" in args else SimpleNamespace(out=out, err=err)

    return run
