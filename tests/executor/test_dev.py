"""`tickwheel dev`: reloading, what it keeps, and how other programs find it."""

import fcntl
import json
import os
import re
import stat

import pytest

from tests.executor.harness import alive
from tests.support.waiting import wait_for
from tickwheel.cli.dev.interpreter import application_python
from tickwheel.cli.dev.sources import Sources
from tickwheel.cli.dev.state import open_state
from tickwheel.client import Client
from tickwheel.dev_access import find_dev
from tickwheel.errors import Invalid, Unauthorized
from tickwheel.executor.settings import read_settings

JOBS = """
from tickwheel import Executor
import words

executor = Executor("shop")

@executor.{kind}
def {name}():
    return words.WORD
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "a project?#%41" / "web").mkdir(parents=True)
    monkeypatch.chdir(folder.parent)
    for name in ("TICKWHEEL_SERVER", "TICKWHEEL_TOKEN", "VIRTUAL_ENV"):
        monkeypatch.delenv(name, raising=False)
    return folder.parent


def test_dev_reloads_on_save_and_keeps_its_history(project, launch):
    def save(name, text):
        connections = program.output.count("connected to")
        (project / name).write_text(text)
        wait_for(lambda: program.output.count("connected to") > connections)

    def results(client):
        return [run.result for run in client.runs("shop", state="succeeded")]

    (project / "jobs.py").write_text(JOBS.format(kind="task", name="speak"))
    (project / "words.py").write_text("WORD = (")
    program = launch("-m", "tickwheel", "dev", "jobs", "--port", "0", cwd=project)
    program.says("Save a file to start it again").says("SyntaxError")
    save("words.py", "WORD = 'one'")

    web = f"import sys; sys.path.append({str(project)!r}); import jobs; print('got', jobs.speak.trigger().result())"
    launch("-c", web, cwd=project / "web").says("got one")
    with Client() as client:
        save("words.py", "WORD = 'two'")
        client.trigger("shop", "speak")
        wait_for(lambda: results(client) == ["two", "one"])
        with pytest.raises(Unauthorized), Client(find_dev().url, "") as stranger:
            stranger.trigger("shop", "speak")
        program.process.kill()
        wait_for(lambda: find_dev() is None and not client.ready())

        (project / "jobs.py").write_text(JOBS.format(kind="handler", name="speak"))
        program = launch("-m", "tickwheel", "dev", "jobs", cwd=project).says("connected to")
        client.trigger("shop", "speak")  # with the port and the token of the first start
        wait_for(lambda: results(client) == ["two", "two", "one"])
        save("jobs.py", JOBS.format(kind="task", name="renamed"))
        assert [job.name for job in client.jobs("shop")] == ["renamed"]

    assert (project / ".tickwheel" / "dev.db").exists()
    family = program.family()
    program.process.kill()
    wait_for(lambda: not any(map(alive, family)))


def test_only_a_running_dev_with_a_private_file_is_found(project, capsys):
    file = project / ".tickwheel" / "dev.json"
    with open_state(temporary=False) as state:
        state.change(state.access._replace(port=4321))
        token = state.access.app_token
        assert stat.S_IMODE(file.stat().st_mode) == 0o600 and stat.S_IMODE(file.parent.stat().st_mode) == 0o700
        assert (read_settings().server, read_settings().token) == (("http://127.0.0.1:4321",), token)
        assert read_settings({"server": "http://localhost:4321/"}).token == token
        assert read_settings({"server": "http://127.0.0.1:4322"}).token == ""
        assert read_settings({"token": "mine"}).server == ("http://127.0.0.1:8080",)
        with open_state(temporary=False) as second:
            assert not second.kept and "another `tickwheel dev`" in capsys.readouterr().err
    assert find_dev() is None

    file.chmod(0o644)  # as after a checkout
    with file.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert json.load(held)["app_token"] == token and find_dev() is None
    with open_state(temporary=False) as state:
        assert state.access.app_token != token


def test_a_save_is_noticed_in_sources_only_and_drops_their_bytecode(project, tmp_path):
    for name in ("env/pyvenv.cfg", "__pycache__/jobs.cpython-311.pyc", "jobs.py", "../library.py", ".git/HEAD"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).touch()
    sources = Sources(str(project))
    sources.add([str(tmp_path / "library.py")])
    for name in ("env/lib.py", ".git/hook.py", "notes.txt", "jobs.py", "web/new.py", "../library.py"):
        (project / name).write_text("x = 1")
    assert {os.path.relpath(path) for path in wait_for(sources.saved)} == {"jobs.py", "web/new.py", "../library.py"}
    assert not list(project.glob("__pycache__/*"))


def test_an_interpreter_without_the_sdk_is_named(project):
    (python := project / "web" / "python").write_text("#!/bin/sh\necho 'No module named tickwheel' >&2; exit 1")
    python.chmod(0o755)
    with pytest.raises(Invalid, match=re.escape(f"{python} cannot run an executor (No module named tickwheel)")):
        application_python("web/python")
    with pytest.raises(Invalid, match="neither a program nor a virtual environment"):
        application_python("web")
