"""The same measurements with few pending timers and with many."""

import random
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import urllib3

from bench.contenders import LOAD_SECONDS, BenchError
from bench.meter import Meter, sleep_until
from bench.tasks.counting import Row, faults, percentiles
from bench.tasks.queues import APP, Ours
from tickwheel import Executor

FEW = 1000
PROBES = 300
TIMERS_A_REQUEST = 10_000
REQUESTS_AT_ONCE = 2
DUE_A_SECOND = 100
DOWN_SECONDS = 2
DAY = 86_400
NEVER_DUE = -1
"""The key of the pending timers, so that one which fires counts as stray."""


class Timers:
    def __init__(self, queue: Ours, most: int) -> None:
        self.queue, self.most = queue, most
        self.noop = Executor(APP, server=queue.admin, token=queue.app_token).task("noop")(lambda run, key: None)
        self.random = random.Random(0)
        self.pending = 0
        self.fired = 0

    def _post(self, triggers: list[dict]) -> None:
        response = urllib3.request(
            "POST",
            f"{self.queue.admin}/api/v1/apps/{APP}/jobs/noop/triggers",
            json={"triggers": triggers},
            headers={"Authorization": f"Bearer {self.queue.app_token}"},
            timeout=LOAD_SECONDS,
            retries=False,
        )
        if response.status >= 300 or len(set(response.json()["ids"])) != len(triggers):
            raise BenchError(f"triggers answered {response.status}: {response.data[:500].decode(errors='replace')}")

    def fill(self, pending: int) -> Row:
        """They are due from a day to a month from now, in the order in which they are set."""

        def post(first: int) -> int:
            numbers = range(first, min(first + TIMERS_A_REQUEST, pending))
            self._post([_timer(f"order:{n}", NEVER_DUE, after=f"{DAY + 29 * DAY * n // self.most}s") for n in numbers])
            return numbers.stop

        meter, began, added = Meter(self.queue), time.monotonic(), pending - self.pending
        threads = ThreadPoolExecutor(REQUESTS_AT_ONCE)
        try:
            for done in threads.map(post, range(self.pending, pending, TIMERS_A_REQUEST)):
                meter.look()
                if done % 1_000_000 < TIMERS_A_REQUEST and done >= 1_000_000:
                    print(f"  {done:,} timers after {time.monotonic() - began:.0f} s", file=sys.stderr)
        finally:
            threads.shutdown(cancel_futures=True)
        self.pending = pending
        return {"set_a_second": round(added / (time.monotonic() - began)), "filling_mb": meter.read()["server_mb"]}

    def edit(self) -> Row:
        """One call at a time, for timers from all over the table. Those that were cancelled are set again."""

        def set_timer(name: str) -> None:
            self.noop.trigger(NEVER_DUE, after=f"{self.random.randrange(DAY, 30 * DAY)}s", timer=name)

        moved, cancelled = self._some(), self._some()
        return {
            **_timed("move", set_timer, moved),
            **_timed("cancel", self._cancel, cancelled),
            **_timed("set", set_timer, cancelled),
        }

    def _some(self) -> list[str]:
        return [f"order:{n}" for n in self.random.sample(range(self.pending), min(PROBES, self.pending))]

    def _cancel(self, name: str) -> None:
        if not self.noop.cancel(timer=name):
            raise BenchError(f"the timer {name} was set, but is not there to cancel")

    def _set_due(self, due_ms: list[int]) -> dict[int, int]:
        due = dict(enumerate(due_ms, self.fired))
        self.fired += len(due)
        self._post([_timer(f"due:{key}", key, at=_instant(ms)) for key, ms in due.items()])
        return due

    def _started_ms(self) -> dict[int, float]:
        self.queue.wait_until_stored(self.fired, self.fired)
        return {arrival.key: arrival.at_ns / 1e6 for arrival in self.queue.arrivals}

    def lateness(self, seconds: int, lead_seconds: int) -> Row:
        first_ms = round((time.time() + lead_seconds) * 1000)
        due = self._set_due([first_ms + n * 1000 // DUE_A_SECOND for n in range(seconds * DUE_A_SECOND)])
        sleep_until(max(due.values()) / 1000)
        started = self._started_ms()
        late = [started[key] - ms for key, ms in due.items() if key in started]
        return {**percentiles("late", late), "early": sum(ms < 0 for ms in late)}

    def restart(self, *, kill: bool) -> Row:
        """From the start of the new process until a timer runs that came due while there was none."""
        [(key, due_ms)] = self._set_due([round((time.time() + DOWN_SECONDS) * 1000)]).items()
        self.queue.stop_server(kill=kill)
        sleep_until(due_ms / 1000)
        began = time.time()
        self.queue.start_server()
        ready = time.time()
        if (fired := self._started_ms().get(key, 0) / 1000) < began:
            raise BenchError("a timer that came due during a restart did not run after it")
        name = "kill" if kill else "stop"
        return {f"ready_after_{name}_seconds": ready - began, f"fired_after_{name}_seconds": fired - began}

    def memory_mb(self) -> float:
        return Meter(self.queue).read()["server_mb"]


def _timer(name: str, key: int, **when: str) -> dict[str, str]:
    return {"timer": name, "params": str(key), **when}


def _instant(ms: int) -> str:
    return datetime.fromtimestamp(ms / 1000, UTC).isoformat(timespec="milliseconds")


def _timed(name: str, action: Callable[[str], None], timers: Iterable[str]) -> Row:
    taken = []
    for timer in timers:
        began = time.perf_counter()
        action(timer)
        taken.append((time.perf_counter() - began) * 1000)
    return percentiles(name, taken)


def measure(queue: Ours, most: int, seconds: int, lead_seconds: int) -> list[Row]:
    """Timers that fire are set `lead_seconds` ahead, so that they too wait in the database."""
    rows: list[Row] = []
    with queue:
        timers = Timers(queue, most)
        none_mb = timers.memory_mb()
        for pending in sorted({min(FEW, most), most}):
            row = {"pending": pending, **timers.fill(pending), **timers.edit()}
            row |= timers.lateness(seconds, lead_seconds)
            row |= {"with_none_mb": none_mb, "with_them_mb": timers.memory_mb()}
            row |= timers.restart(kill=False) | timers.restart(kill=True) | {"restarted_mb": timers.memory_mb()}
            rows.append(row | faults([range(timers.fired)], queue.arrivals, queue.stored()))
    return rows
