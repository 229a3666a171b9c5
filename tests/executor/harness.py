"""Real executors as child processes, and what tests ask about them."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.waiting import PATIENCE_SECONDS, wait_for
from tickwheel.executor.warden import end_family
from tickwheel.model.documents import DOCUMENT, validate
from tickwheel.model.runs import OPEN

HERE = Path(__file__).parent
EXAMPLES = HERE.parent.parent / "examples"


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Program:
    def __init__(self, arguments, output, cwd, env):
        self._output = output
        clean = {name: value for name, value in os.environ.items() if not name.startswith("TICKWHEEL_")}
        with output.open("wb") as file:
            command = [sys.executable, *map(str, arguments)]
            self.process = subprocess.Popen(command, cwd=cwd, env=clean | env, stdout=file, stderr=file)
        self.pid = self.process.pid

    @property
    def output(self):
        return self._output.read_text()

    def says(self, text):
        wait_for(lambda: text in self.output or self.process.poll() is not None)
        assert text in self.output
        return self

    def wait(self):
        return self.process.wait(PATIENCE_SECONDS)

    def stop(self):
        self.process.terminate()
        return self.wait()

    def family(self):
        return [child.pid for child in psutil.Process(self.pid).children(recursive=True)]

    def warden(self):
        def find():
            with suppress(psutil.Error):
                children = psutil.Process(self.pid).children()
                return next((each for each in children if alive(each.pid) and "warden.py" in str(each.cmdline())), None)

        return wait_for(find)

    def end(self):
        """Ends its children too. Otherwise its warden would go on calling a server that the test has stopped."""
        with suppress(psutil.Error):
            if self.process.poll() is None:
                self.process.send_signal(signal.SIGSTOP)
                for child in psutil.Process(self.pid).children():
                    with suppress(psutil.Error):
                        end_family(child.pid, [child])
        with suppress(OSError):
            self.process.kill()
        self.process.wait()
        print(self.output[-4000:])


class App:
    """An app of its own on a real server."""

    def __init__(self, server, name, launch):
        self.client = server.client
        self.name = name
        self._launch = launch
        self.client.apply(validate(DOCUMENT, {"apps": [{"name": name}]}))
        self.env = {"APP": name, "TICKWHEEL_SERVER": server.url, "TICKWHEEL_TOKEN": self.client.new_token(name)}

    def executor(self, *arguments, **env):
        """Connected when this returns."""
        return self._launch("-m", "tickwheel", "executor", *arguments, **self.env | env).says("connected to")

    def define(self, name, **fields):
        what = {} if "script" in fields else {"handler": name, "overlap": "allow"}
        self.client.apply(validate(DOCUMENT, {"jobs": [{"app": self.name, "name": name, **what, **fields}]}))

    def trigger(self, name, params=None):
        return self.client.trigger(self.name, name, params)[0].id

    def start(self, name, params=None, **fields):
        self.define(name, **fields)
        return self.trigger(name, params)

    def ended(self, run_id):
        return wait_for(lambda: (run := self.client.run(run_id)).state not in OPEN and run)

    def run(self, name, params=None, **fields):
        return self.ended(self.start(name, params, **fields))

    def time_out(self, name, params=None, **fields):
        """A run that printed its pids and then met its timeout. A slow machine gets a longer one, until that is so."""
        for seconds in (1, 4, 16):
            run = self.run(name, params, timeout=seconds, **fields)
            if "pids:" in self.log(run.id):
                assert run.state == "timed_out"
                assert (run.finished_at - run.started_at).total_seconds() >= seconds - 0.01
                return run
        raise AssertionError(f"{name} never printed its pids")

    def log(self, run_id):
        text, offset = "", 0
        while (page := self.client.log(run_id, offset)).text:
            text, offset = text + page.text, page.next_offset
        return text

    def pids(self, run_id):
        """Those that the handler printed after `pids:`."""
        line = wait_for(lambda: "\n" in (rest := self.log(run_id).partition("pids:")[2]) and rest.splitlines()[0])
        return [int(word) for word in line.split()]
