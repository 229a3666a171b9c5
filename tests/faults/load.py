"""The steady load: jobs that fire all the time, and users who trigger, edit and pause through random nodes."""

import itertools
import random
import threading
from typing import NamedTuple

from tests.faults.record import wall_ms
from tickwheel.model.jobs import JobBody

LONG_GRACE = "10m"

STEADY = {
    "plain": {},
    "quick": {"every": "250ms", "overlap": "allow"},
    "patient": {"grace": LONG_GRACE},
    "patient-overlapping": {"grace": LONG_GRACE, "overlap": "allow"},
    "slow": {"grace": LONG_GRACE, "overlap": "allow"},
    "sharded": {"grace": LONG_GRACE, "overlap": "allow", "shards": 3},
    "broadcast": {"route": "broadcast"},
    "failover": {"route": "failover"},
    "edited": {},
}
OTHERS = {"paused": {}, "triggered": {"every": None, "grace": LONG_GRACE, "overlap": "allow"}}


def definition(app, name, version=0):
    usual = {"handler": "work", "every": "1s", "keep": {"age": "1d"}}  # the judge reads back every run
    return {**usual, "params": f"{app}/{name} {version}", **(STEADY | OTHERS)[name]}


def period_ms(job):
    return 250 if job.endswith("/quick") else 1000


class Write(NamedTuple):
    """A request that was acknowledged. Its times are on this machine's clock."""

    kind: str
    job: str
    number: int
    asked_at: int
    acknowledged_at: int


class Users:
    def __init__(self, rig, seed):
        self.rig = rig
        self.writes = []
        self.errors = []
        self._random = random.Random(seed)
        self._numbers = itertools.count(1)
        self._stopping = threading.Event()
        habits = [(self._trigger, 0.5), (self._edit, 1.5), (self._pause, 1.5)]
        self._threads = [threading.Thread(target=self._repeat, args=habit, daemon=True) for habit in habits]

    def start(self):
        for thread in self._threads:
            thread.start()

    def stop(self, seconds=90):
        self._stopping.set()
        for thread in self._threads:
            thread.join(seconds)

    def _repeat(self, habit, seconds):
        try:
            while not self._stopping.wait(self._random.uniform(0, 2 * seconds)):
                habit(self._random.choice(self.rig.apps), next(self._numbers))
        except Exception as error:
            self.errors.append(repr(error))

    def _insist(self, kind, app, job, number, request):
        """Repeat the request through random nodes until one acknowledges it."""
        asked_at = wall_ms()
        self.rig.ask(request)
        self.writes.append(Write(kind, f"{app}/{job}", number, asked_at, wall_ms()))

    def _trigger(self, app, number):
        params, key = f"{app}/triggered {number}", str(number)
        self._insist(
            "trigger", app, "triggered", number, lambda c: c.trigger(app, "triggered", params, idempotency_key=key)
        )

    def _edit(self, app, number):
        body = JobBody(**definition(app, "edited", number))
        self._insist("edit", app, "edited", number, lambda client: client.put_job(app, "edited", body))

    def _pause(self, app, number):
        self._insist("pause", app, "paused", number, lambda client: client.pause(app, "paused"))
        self._stopping.wait(self._random.uniform(1, 4))
        self._insist("resume", app, "paused", number, lambda client: client.resume(app, "paused"))
