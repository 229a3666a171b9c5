"""A cluster of real processes under load, with a handle on everything that can go wrong."""

import math
import random
import time
from contextlib import ExitStack
from typing import NamedTuple

from sqlalchemy import make_url

from tests.faults import load
from tests.faults.executors import ROOT, ExecutorProcess, app_entry
from tests.faults.record import Record, wall_ms
from tests.support.clocks import adjustable_clock, set_clock
from tests.support.databases import SERVERS
from tests.support.proxy import Proxy
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for
from tickwheel.errors import TickwheelError, Unavailable
from tickwheel.model.documents import DOCUMENT, validate
from tickwheel.store.cluster import LEASE_MS

PATIENCE_SECONDS = 90


class Event(NamedTuple):
    """A fault that was made. Its times are on this machine's clock."""

    kind: str
    began: int
    ended: int
    undisturbed: bool
    """Every job was on time before it, and nothing else went wrong during it."""
    apps: list[str]
    """For a crash, those that the node led."""


class DatabaseClock:
    """What the database's clock read at each moment of this machine's."""

    def __init__(self):
        self.steps = [(0, 0)]
        """From when each offset held."""

    def at(self, wall):
        return wall + next(offset for since, offset in reversed(self.steps) if since <= wall)

    def reached(self, wall):
        """The furthest that a node may have thought it to be: one learns of a step back within a lease."""
        ends = [since + LEASE_MS for since, _ in self.steps[1:]] + [wall]
        return max(
            min(end, wall) + offset for (since, offset), end in zip(self.steps, ends, strict=True) if since <= wall
        )

    def steady(self, first, last):
        return not any(first - 4 * LEASE_MS <= since <= last + LEASE_MS for since, _ in self.steps)


class Rig(ExitStack):
    def __init__(self, kind, folder, *, nodes=3, pairs_of_apps=2, seed=0, sabotage=None):
        super().__init__()
        self.kind = kind
        self.folder = folder
        self.random = random.Random(seed)
        self.apps = [f"{link}{number}" for number in range(pairs_of_apps) for link in ("native", "xxl")]
        self.steady_jobs = [f"{app}/{name}" for app in self.apps for name in load.STEADY]
        self.record = Record(folder)
        self.clock = DatabaseClock()
        self.users = load.Users(self, seed)
        self.events = []
        self.killed_executors = set()
        self.proxies = {}
        self._size = nodes
        self._program = ("-m", "tests.faults.sabotage", sabotage) if sabotage else ("-m", "tickwheel")

    def __enter__(self):
        try:
            self._set_up()
        except BaseException:
            self.close()
            raise
        return self

    def _set_up(self):
        if self.kind == "sqlite":
            self.database, self._url = None, f"sqlite:///{self.folder}/tickwheel.db"
        else:
            self.database = SERVERS[self.kind]()
            self.database.env |= adjustable_clock(self.database.folder / "clock")
            self._url = self.enter_context(self.database).new_database()
        self.nodes = [self.new_node() for _ in range(self._size)]
        self.spare = self.new_node()
        for node in self.nodes:
            node.start(wait=False)
        self.await_nodes()
        jobs = [
            {"app": app, "name": name, **load.definition(app, name)}
            for app in self.apps
            for name in load.STEADY | load.OTHERS
        ]
        self.ask(lambda client: client.apply(validate(DOCUMENT, {"apps": [app_entry(app) for app in self.apps]})))
        urls = [node.url for node in self.nodes]
        self.executors = [
            self.enter_context(ExecutorProcess(app, self.folder, self.random.sample(urls, len(urls))))
            for app in self.apps * 2
        ]
        wait_for(lambda: len(self.ask(lambda client: list(client.executors()))) == len(self.executors), seconds=90)
        self.ask(lambda client: client.apply(validate(DOCUMENT, {"jobs": jobs})))
        self.began = self.now()
        self.users.start()
        self.callback(self.users.stop, 0)
        self.await_firing()

    def new_node(self):
        url, proxy = self._url, None
        if self.database:
            proxy = self.enter_context(Proxy(self.database.port))
            url = make_url(url).set(port=proxy.port).render_as_string()
        node = ServerProcess(url, self.folder, program=self._program, env={"PYTHONPATH": f"{ROOT}/src:{ROOT}"})
        self.callback(node.kill)
        self.proxies[node] = proxy
        return node

    def now(self):
        return self.clock.at(wall_ms())

    def step_clock(self, seconds):
        offset, before = self.clock.steps[-1][1] + seconds * 1000, wall_ms()
        set_clock(self.database.folder / "clock", offset // 1000)
        self.clock.steps.append((before, offset))

    def ask(self, request):
        """Make a request through random nodes until one answers."""
        give_up = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return request(random.choice(self.nodes).client)
            except TickwheelError as error:
                if not isinstance(error, Unavailable):
                    self.users.errors.append(repr(error))  # it fails the campaign, which can still be judged
                if time.monotonic() > give_up:
                    raise
                time.sleep(0.2)

    def leader(self, app):
        """The node that leads the app, and all the apps that it leads."""

        def find():
            leads = {info.address: info.apps for info in self.ask(lambda client: list(client.nodes()))}
            return next(((node, leads[node.url]) for node in self.nodes if app in leads.get(node.url, ())), None)

        return wait_for(find, f"a leader of {app}", PATIENCE_SECONDS)

    def await_nodes(self):
        for node in self.nodes:
            wait_for(node.is_ready, f"{node.url} to be ready", PATIENCE_SECONDS)

    def await_firing(self):
        silent = self.stragglers([f"{app}/quick" for app in self.apps])
        assert not silent, f"these jobs have stopped firing: {sorted(silent)}"

    def stragglers(self, jobs, late_ms=math.inf, seconds=PATIENCE_SECONDS):
        """Wait for each job to start a run that is due from now on, at most so late. Returns those that did not."""
        since, seen, waiting = self.now(), len(self.record.read().starts), set(jobs)
        give_up = time.monotonic() + seconds
        while waiting and time.monotonic() < give_up:
            time.sleep(0.1)
            fresh, seen = self.record.read().starts[seen:], len(self.record.starts)
            waiting -= {s.job for s in fresh if s.due > since and self.clock.at(s.at) <= s.due + late_ms}
        return waiting
