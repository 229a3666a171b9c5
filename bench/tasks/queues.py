"""The task queues that can be measured. Each trial starts its own, with its workers, on an empty database."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable

from bench.arrivals import Arrivals
from bench.contenders import BenchError, Contender, Receiver, Tickwheel
from tests.support.databases import sql

APP = "tasks"
STALL_SECONDS = 60


class Queue(Contender):
    driver: list[str]
    env: dict[str, str]
    """What its driver is told."""
    db_url: str
    succeeded: str
    """A table and a condition: one row for each task whose success is stored."""
    is_python = True
    workers = 1

    def start(self) -> None:
        super().start()
        self.arrivals = Arrivals(self.folder / "tasks.arrivals")
        self.arrivals.path.touch()
        self.receivers[APP] = Receiver(self.arrivals, "")
        self.pids["caller"] = []
        self.env = {"BENCH_ARRIVALS": str(self.arrivals.path)}
        self.start_workers()

    def start_workers(self) -> None:
        raise NotImplementedError

    def stored(self) -> int:
        [(count,)] = sql(self.db_url, f"SELECT count(*) FROM {self.succeeded}")
        return count

    def wait_until(self, count: Callable[[], int], goal: int) -> float:
        """When the count was first seen at its goal, or else when it last rose before it stood still for good."""
        best, rose_at = -1, 0.0
        while True:
            asked_at = time.time()  # a query sees what was there when it began, however long it takes
            if (found := count()) > best:
                best, rose_at = found, asked_at
            if found >= goal or asked_at - rose_at > STALL_SECONDS:
                return rose_at
            self.check()
            time.sleep(0.02)

    def wait_until_stored(self, arrivals: int, stored: int) -> float:
        """The database is asked only after the last handler has run, so that asking slows nothing down."""
        self.wait_until(self.arrivals.__len__, arrivals)
        return self.wait_until(self.stored, stored)


class Ours(Queue, Tickwheel):
    succeeded = "tw_runs WHERE state = 'succeeded'"

    def __init__(self, db: str, workers: int = 1) -> None:
        super().__init__("native", db)
        self.label, self.workers = "tickwheel", workers
        self.driver = [sys.executable, "-m", "bench.tasks.drivers.for_tickwheel"]

    def start_workers(self) -> None:
        self.db_url, self.app_token = self.server.db_url, f"{self.token}-{APP}"
        self.add_app(APP, "")
        self.env |= {"BENCH_URL": self.admin, "TICKWHEEL_SERVER": self.admin, "TICKWHEEL_TOKEN": self.app_token}
        command = [sys.executable, "-m", "tickwheel", "executor", "bench.tasks.drivers.for_tickwheel:executor"]
        for number in range(1, self.workers + 1):
            self.spawn("receiver", command, lambda number=number: self._is_served_by(number), **self.env)

    def _is_served_by(self, executors: int) -> bool:
        online = sum(executor.online for executor in self.server.client.executors(APP))
        return online >= executors and bool(sql(self.db_url, "SELECT id FROM tw_jobs"))

    def stop_server(self, *, kill: bool) -> None:
        del self._logs[self.server.process]
        self.pids["server"].clear()
        if kill:
            self.server.kill()
        else:
            self.server.stop()

    def start_server(self) -> None:
        self.server.start()
        self.watch("server", self.server.process, self.server.log_path)


class Peer(Queue):
    db = "postgresql"
    at_once: int
    """Its main setting for throughput, which its driver gets as BENCH_AT_ONCE."""
    at_once_is: str

    def __init__(self, program: str, workers: int, at_once: int) -> None:
        self.workers, self.at_once = workers, at_once
        # A process starts in the trial's folder, so a relative path would not be found.
        first, *rest = [program] if self.is_python else shlex.split(program)
        self.driver = [os.path.abspath(first) if os.sep in first else first, *rest]
        if self.is_python:
            self.driver += ["-m", f"bench.tasks.drivers.for_{self.label}"]

    def start_workers(self) -> None:
        self.db_url = self.start_database(self.db).new_database()
        self.env |= {"BENCH_URL": self.db_url, "BENCH_AT_ONCE": str(self.at_once)}
        done = subprocess.run(
            [*self.driver, "install"], cwd=self.folder, env=self.environment(**self.env), capture_output=True
        )
        if done.returncode:
            raise BenchError(f"its tables could not be made:\n{done.stderr[-2000:].decode(errors='replace')}")
        for _ in range(self.workers):
            self.spawn("receiver", [*self.driver, "work"], lambda: True, **self.env)


class PgQueuer(Peer):
    label = "pgqueuer"
    succeeded = "pgqueuer_log WHERE status = 'successful'"
    at_once, at_once_is = 1000, "batch_size"


class Procrastinate(Peer):
    label = "procrastinate"
    succeeded = "procrastinate_jobs WHERE status = 'succeeded'"
    at_once, at_once_is = 10, "concurrency"
    workers = 2  # each fetches one job at a time, so one alone cannot fill two cores


class River(Peer):
    label = "river"
    succeeded = "river_job WHERE state = 'completed'"
    at_once, at_once_is = 2000, "MaxWorkers"
    is_python = False


PEERS = {peer.label: peer for peer in (PgQueuer, Procrastinate, River)}
