"""What a run does at either kind of executor: how long it takes, and whether it fails. Its job's name decides."""

import os
import random
import time
from pathlib import Path

SECONDS = {"slow": 0.9, "busy": 0.8, "endless": 3600}
FAILING = ("flaky", "left", "long", "long-queued")
FOR_GOOD = "for good"


def let_go(folder, app, *, for_good=False):
    """End the app's long runs. They go on until this is called, so they outlast a fault of any length."""
    draft = folder / f"{app}.draft"
    draft.write_text(FOR_GOOD if for_good else str(time.monotonic_ns()))
    draft.replace(folder / f"{app}.round")


def _round():
    path = Path(os.environ["RECORD"]).with_name(f"{os.environ['APP']}.round")
    return path.read_text() if path.exists() else ""


class Work:
    def __init__(self, run_id, params):
        name = params.partition(" ")[0].partition("/")[2]
        self.outcome = "failed" if name in FAILING and random.Random(run_id).random() < 0.5 else "succeeded"
        self._ends_at = time.monotonic() + SECONDS.get(name, 0)
        self._round = _round() if name.startswith("long") else None

    def is_done(self):
        if self._round is None:
            return time.monotonic() >= self._ends_at
        return self._round == FOR_GOOD or self._round != _round()
