"""What a run does at either kind of executor: how long it takes, and how it ends. Its job's name decides."""

import json
import os
import random
import time
from pathlib import Path

from tests.faults.record import words_of

SECONDS = {"slow": 0.9, "busy": 0.8, "endless": 3600}
FAILING = ("flaky", "left", "long", "long-queued")
LIMITED_SECONDS = {"capped": 5, "locked-a": 5, "locked-b": 1}
"""The longer ones outlast a failover. All end with the load."""
RETURNING = ("task", "list", "item")
FOR_GOOD = "for good"


def let_go(folder, app, *, for_good=False):
    """End the app's long runs. They go on until this is called, so they outlast a fault of any length."""
    draft = folder / f"{app}.draft"
    draft.write_text(FOR_GOOD if for_good else str(time.monotonic_ns()))
    draft.replace(folder / f"{app}.round")


def _round():
    path = Path(os.environ["RECORD"]).with_name(f"{os.environ['APP']}.round")
    return path.read_text() if path.exists() else ""


def result_of(params):
    """One task in ten returns so much that it is stored in parts."""
    job, *numbers = words_of(params)
    app, _, name = job.partition("/")
    if name == "list":
        return [f"{app}/item {numbers[0]} {index}" for index in range(int(numbers[1]))]
    if name not in RETURNING:
        return None
    lines = 1 if name == "item" or int(numbers[0]) % 10 else 12_000 if app.startswith("native") else 2000
    return {"of": [job, *numbers], "lines": [f"{line} 件 ✓" for line in range(lines)]}


def as_message(result):
    """How an XXL executor returns it."""
    return None if result is None else json.dumps(result, ensure_ascii=False)


class Work:
    def __init__(self, run_id, params):
        name = words_of(params)[0].partition("/")[2]
        self.outcome = "failed" if name in FAILING and random.Random(run_id).random() < 0.5 else "succeeded"
        self.result = result_of(params)
        self._ends_at = time.monotonic() + (SECONDS | LIMITED_SECONDS).get(name, 0)
        self._is_limited = name in LIMITED_SECONDS
        self._round = _round() if name.startswith("long") else None

    def is_done(self):
        if self._round is None:
            return time.monotonic() >= self._ends_at or (self._is_limited and _round() == FOR_GOOD)
        return self._round == FOR_GOOD or self._round != _round()
