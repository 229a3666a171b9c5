"""A server process, and executor processes of one kind."""

import itertools
import os
import signal
import socket
import subprocess
from contextlib import suppress

from tests.support.waiting import free_port, wait_for
from tickwheel.model.documents import validate_document
from tickwheel.model.runs import OPEN

TOKEN = "the-fleets-secret"


class Fleet:
    def __init__(self, kind, command, server, folder):
        self.kind, self.command, self.server, self.folder = kind, command, server, folder
        self.client = server.client
        self.processes = []
        self._numbers = itertools.count(1)

    def app(self, name="shop", **fields):
        self.client.apply(validate_document({"apps": [{"name": name, "xxl_scripts": True, **fields}]}))

    def start(self, app="shop", token=TOKEN):
        """Returns the process once it has registered and listens, which some do in that order."""
        known, port = len(list(self.client.executors(app))), free_port()
        home = self.folder / str(port)
        home.mkdir()
        with open(home / "output", "wb") as output:
            process = subprocess.Popen(
                [*self.command, f"{self.server.url}/xxl-job-admin", app, token, str(port)],
                cwd=home,
                env={**os.environ, "LC_ALL": "C.UTF-8"},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.processes.append(process)

        def is_up():
            assert process.poll() is None, (home / "output").read_text()
            with socket.socket() as probe:
                return len(list(self.client.executors(app))) > known and probe.connect_ex(("127.0.0.1", port)) == 0

        wait_for(is_up, "the executor to register")
        return process

    def close(self):
        for process in self.processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def job(self, app="shop", name=None, **fields):
        """Returns a function that triggers it and gives the first run's id."""
        name = name or f"job-{next(self._numbers)}"
        job = {"app": app, "name": name, "route": "first", "overlap_scope": "executor", **fields}
        self.client.apply(validate_document({"jobs": [job]}))
        return lambda params=None: self.client.trigger(app, name, params)[0].id

    def ended(self, run_id):
        return wait_for(lambda: (run := self.client.run(run_id)).state not in OPEN and run)

    def outcome(self, run_id):
        run = self.ended(run_id)
        return run.state, run.reason

    def log(self, run_id):
        """All of an ended run's, page by page."""
        text, offset = "", 0
        for _ in range(10):
            page = self.client.log(run_id, offset)
            text, offset = text + page.text, page.next_offset
            if page.finished:
                return text
        raise AssertionError(f"the log does not end: {text}")

    def asleep(self, run_id):
        wait_for(lambda: "going to sleep" in self.client.log(run_id).text)
        return run_id
