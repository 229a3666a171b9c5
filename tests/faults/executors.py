"""Executor processes that can be killed and started again."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import urllib3

from tests.support.waiting import free_port

ROOT = Path(__file__).parents[2]


def is_native(name):
    """Of an app, and of the jobs and executors whose names begin with it."""
    return name.startswith("native")


def token_of(app):
    return f"the-token-of-the-app-{app}"


def app_entry(app):
    return {"name": app, "token" if is_native(app) else "xxl_token": token_of(app)}


class ExecutorProcess:
    def __init__(self, app, folder, urls):
        self.app = app
        self.folder = folder
        self.urls = urls
        self.port = free_port()
        self.lives = 0
        self.process = None
        self.links = []
        """The proxies through which it reaches the nodes, if it has any."""
        self.in_trouble = threading.Lock()
        """Held by the fault that it is suffering."""

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def name(self):
        """Of its present process."""
        return f"{self.app}-{self.port}-{self.lives}"

    def start(self):
        self.lives += 1
        native = ["tickwheel", "executor", "tests.faults.native_executor:executor", "--name", self.name]
        settings = {
            "APP": self.app,
            "PORT": str(self.port),
            "RECORD": str(self.folder / f"{self.name}.record"),
            "TICKWHEEL_SERVER": ",".join(self.urls),
            "TICKWHEEL_TOKEN": token_of(self.app),
        }
        command = [sys.executable, "-m", *(native if is_native(self.app) else ["tests.faults.xxl_executor"])]
        with open(self.folder / f"executor-{self.app}-{self.port}.log", "ab") as log:
            self.process = subprocess.Popen(command, cwd=ROOT, env=os.environ | settings, stdout=log, stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def set_habits(self, **habits):
        """Change how an XXL executor calls back. False if it is not listening yet."""
        try:
            urllib3.request("POST", f"http://127.0.0.1:{self.port}/habits", json=habits, retries=False, timeout=10)
        except urllib3.exceptions.HTTPError:
            return False
        return True
