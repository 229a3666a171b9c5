"""Tasks for now: how many run to their end in a second, and how soon one starts."""

import json
import subprocess
import time
from dataclasses import dataclass

from bench.contenders import BenchError
from bench.meter import Meter
from bench.tasks.counting import Row, faults, percentiles
from bench.tasks.queues import Queue
from tests.support.databases import sql

KEYS_AN_ORDER = 10**9
NO_END_SECONDS = 86_400
LEAD_SECONDS = 0.1
LEAST_BACKLOG = 500


@dataclass(frozen=True)
class Shape:
    """How the callers are spread, and whether they use the plain API or the async one."""

    own_processes: bool
    plain: bool


SHAPES = {
    "coroutines": Shape(own_processes=False, plain=False),
    "threads": Shape(own_processes=False, plain=True),
    "processes": Shape(own_processes=True, plain=True),
    "async-processes": Shape(own_processes=True, plain=False),
}


@dataclass(frozen=True)
class Load:
    shape: str
    callers: int
    seconds: float
    warm_seconds: float
    count: int | None = None
    """So many tasks, however long they take, in place of `seconds`."""
    batch: int = 1
    pace: int = 0
    ahead_seconds: float = 1


class Callers:
    """A queue's calling processes. `drivers/callers.py` is their other side."""

    def __init__(self, queue: Queue, load: Load) -> None:
        self.queue, self.load = queue, load
        self.asked: list[range] = []
        self.least_backlog = max(LEAST_BACKLOG, 2 * load.batch)
        shape = SHAPES[load.shape]
        processes = load.callers if shape.own_processes else 1
        env = queue.env | {"BENCH_CALLERS": str(load.callers // processes), "BENCH_PLAIN": str(int(shape.plain))}
        command = [*queue.driver, "call"]
        self.processes = [queue.launch_process("caller", command, env, piped=True) for _ in range(processes)]
        for process in self.processes:
            self._answer(process)

    def _answer(self, process: subprocess.Popen[bytes]) -> dict:
        if not (line := process.stdout.readline()):
            process.wait()
            self.queue.check()
            raise BenchError("a caller ended without an answer")
        return json.loads(line)

    @property
    def total(self) -> int:
        return sum(map(len, self.asked))

    def call(self, seconds: float, count: int | None = None) -> tuple[float, list[dict]]:
        """When the first call was made, and each process's answer."""
        load, processes, start = self.load, len(self.processes), time.time() + LEAD_SECONDS
        if load.pace and not count:
            count = max(round(seconds * load.pace), 1)
        common = {
            "start": start,
            "until": start + (NO_END_SECONDS if count else seconds),
            "batch": load.batch,
            "pace": load.pace,
            "processes": processes,
            "arrived_before": len(self.queue.arrivals),
            "ahead_seconds": load.ahead_seconds,
            "least_backlog": self.least_backlog,
        }
        first_keys = [(len(self.asked) + number) * KEYS_AN_ORDER for number in range(processes)]
        for number, (process, first_key) in enumerate(zip(self.processes, first_keys, strict=True)):
            share = len(range(number, count, processes)) if count else KEYS_AN_ORDER
            process.stdin.write(json.dumps({**common, "first_key": first_key, "count": share}).encode() + b"\n")
            process.stdin.flush()
        answers = [self._answer(process) for process in self.processes]
        self.asked += [range(key, key + answer["tasks"]) for key, answer in zip(first_keys, answers, strict=True)]
        return start, answers

    def warm_up(self) -> None:
        """Its rate sets the first backlog of the real load, which has no rate of its own yet."""
        began, _ = self.call(self.load.warm_seconds)
        if self.queue.db == "postgresql":
            # As autovacuum would within a minute. Plans made for empty tables can double a queue's cost.
            sql(self.queue.db_url, "ANALYZE")
        rate = self.total / (self.wait_until_stored() - began)
        self.least_backlog = max(self.least_backlog, round(rate * self.load.ahead_seconds))

    def wait_until_stored(self) -> float:
        return self.queue.wait_until_stored(self.total, self.total)


def measure(queue: Queue, load: Load) -> list[Row]:
    """The clock runs from the first call until the last task's success is stored."""
    with queue:
        callers = Callers(queue, load)
        callers.warm_up()
        warm, meter = callers.total, Meter(queue)
        began, answers = callers.call(load.seconds, load.count)
        called = time.time()
        ended = callers.wait_until_stored()
        spent, tasks = meter.read(), callers.total - warm
        if not tasks:
            raise BenchError("no call was made in time")
        row: Row = {"callers": f"{load.callers} {load.shape if queue.is_python else 'goroutines'}", "tasks": tasks}
        if load.pace:
            started_ns = {arrival.key: arrival.at_ns for arrival in queue.arrivals}
            calls = zip(callers.asked[-1], answers[0]["called_ns"], strict=True)
            row |= percentiles("start", ((started_ns[key] - at) / 1e6 for key, at in calls if key in started_ns))
        else:
            row |= {"a_second": round(tasks / (ended - began)), "seconds": ended - began}
            row["drain_seconds"] = ended - called
        row |= faults(callers.asked, queue.arrivals, queue.stored())
        for role in ("caller", "server", "database", "receiver"):
            cpu = spent["cpu_seconds"].get(role)
            row[f"{role}_µs"] = None if cpu is None else round(cpu * 1e6 / tasks)
        return [row | {"stolen_percent": spent["stolen_percent"]}]
