"""What executors write down: a file for each process, so that what was written outlives any kill."""

import json
import os
import threading
import time
from typing import NamedTuple


class Start(NamedTuple):
    executor: str
    at: int
    """This machine's true clock, in milliseconds."""
    run: int
    due: int
    shard: int
    total: int
    attempt: int
    """Always 1 at an XXL executor, which is not told."""
    params: str

    @property
    def job(self):
        """Every job's params begin with its name, which an XXL executor is not told otherwise."""
        return words_of(self.params)[0]


class End(NamedTuple):
    at: int
    outcome: str
    """The state that the run's record should have: succeeded, failed or killed."""


def words_of(params):
    """An item's params are a JSON string, in quotes."""
    return params.strip('"').split()


def wall_ms():
    return time.time_ns() // 1_000_000


def write(kind, *values):
    with open(os.environ["RECORD"], "a") as file:
        file.write(json.dumps([kind, wall_ms(), *values]) + "\n")


class Record:
    def __init__(self, folder):
        self.folder = folder
        self.starts = []
        self.ends = {}
        self.acknowledged_results = set()
        self._offsets = {}
        self._lock = threading.Lock()

    def read(self):
        with self._lock:
            for path in self.folder.glob("*.record"):
                self._read_on(path)
        return self

    def _read_on(self, path):
        with open(path, "rb") as file:
            file.seek(self._offsets.get(path, 0))
            whole_lines = file.read().rpartition(b"\n")[0].splitlines(keepends=False)
        self._offsets[path] = self._offsets.get(path, 0) + sum(len(line) + 1 for line in whole_lines)
        for kind, at, *values in map(json.loads, whole_lines):
            if kind == "start":
                self.starts.append(Start(path.stem, at, *values))
            elif kind == "end":
                self.ends[values[0]] = End(at, values[1])
            else:
                self.acknowledged_results.update(values)
