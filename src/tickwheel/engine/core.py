"""The engine of one node: its parts put together, and the apps that it leads."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Protocol

from tickwheel.engine import recovery
from tickwheel.engine.clock import Clock
from tickwheel.engine.dispatcher import Dispatcher
from tickwheel.engine.journal import Journal
from tickwheel.engine.lanes import Lanes
from tickwheel.engine.leadership import Leadership
from tickwheel.engine.lease import Lease
from tickwheel.engine.members import Members
from tickwheel.engine.notes import Notes
from tickwheel.engine.planner import Planner
from tickwheel.engine.recorder import Recorder
from tickwheel.engine.state import App, Channel, Outcome, Peer
from tickwheel.engine.stats import Stats
from tickwheel.engine.watchdog import Watchdog
from tickwheel.errors import Unavailable
from tickwheel.loops.alarms import Signal
from tickwheel.loops.tasks import Tasks
from tickwheel.store import cluster
from tickwheel.store.sql.database import Database

log = logging.getLogger(__name__)

WATCH_SECONDS = 0.25
LEAVE_SECONDS = 10


class Links(Protocol):
    def open_xxl(self, engine: "Engine", peer: Peer) -> Channel: ...

    def nudge(self, address: str) -> None:
        """Ask another node to look at the database now. It is only a hint: every node also looks by itself."""


class Engine:
    def __init__(self, db: Database, links: Links, address: str, clock: Clock | None = None) -> None:
        self.db = db
        self.apps: dict[int, App] = {}
        self.zone = ""
        self.cluster_id = ""
        self.changed = Signal()
        """Rung when this node starts or stops serving an app."""
        self.nudge_node: Callable[[str], None] = links.nudge
        self.clock = clock or Clock()
        self.stats = Stats()
        self.tasks = Tasks()
        self.journal = Journal()
        self.dispatcher = Dispatcher(self.clock, self.journal, self.stats, self.tasks)
        self.lanes = Lanes(self.dispatcher)
        self.members = Members(self.dispatcher, lambda peer: links.open_xxl(self, peer))
        self.planner = Planner(self.dispatcher, self.apps)
        self.notes = Notes(self.planner, self.lanes, self.members, self.apps)
        self.watchdog = Watchdog(self.dispatcher, self.members)
        self.recorder = Recorder(db, self.notes, self.apps, self._start_sending, self.forget, self.wake)
        self.lease = Lease(db, self.clock, self.lanes, address, self._forget_all)
        self.leadership = Leadership(self)
        self.loops: list[asyncio.Task[None]] = []
        """None of them ends but by a fault, after which the node must not go on."""

    async def join(self, default_zone: str) -> None:
        async with self.db.write() as tx:
            settings = await cluster.settle(tx, {cluster.CLUSTER_ID: secrets.token_hex(8), cluster.ZONE: default_zone})
        self.zone, self.cluster_id = settings[cluster.ZONE], settings[cluster.CLUSTER_ID]
        await self.lease.beat()

    def start(self) -> None:
        loops = (
            self.lease.run(),
            self.leadership.run(),
            self.recorder.run(),
            self.dispatcher.timers.run(),
            self._watch(),
        )
        self.loops = [asyncio.create_task(loop) for loop in loops]

    async def leave(self) -> None:
        try:
            await asyncio.wait_for(self.leadership.leave(), LEAVE_SECONDS)
        except (Unavailable, TimeoutError) as error:
            log.warning("handover_failed: %s; the apps are taken over when the lease has passed", error or "timed out")

    async def end_loops(self) -> None:
        """A cancellation can come out of the database's driver as an error, after which a loop would go on."""
        while going := [loop for loop in self.loops if loop.cancel()]:
            await asyncio.wait(going, timeout=1)
        await asyncio.gather(*self.loops, return_exceptions=True)

    async def stop(self) -> None:
        await self.end_loops()
        self._forget_all()
        await self.tasks.stop()
        with suppress(Unavailable):
            async with self.db.heartbeat() as tx:
                await cluster.remove_node(tx, self.lease.node_id)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            for app in list(self.apps.values()):
                if (app.runs or app.peers) and app.sending and self.lease.holds():
                    try:
                        self.watchdog.check(app)
                    except Exception:
                        log.exception("watchdog_failed app=%s", app.name)
                        self.forget(app)

    def serving(self, app_id: int) -> App | None:
        app = self.apps.get(app_id)
        return app if app is not None and app.sending else None

    def wake(self, app_ids: Iterable[int]) -> None:
        """Notes for these apps have been committed: tell whoever leads them."""
        ids = set(app_ids)
        self.notes.expect(ids)
        addresses = {self.leadership.addresses.get(app_id) for app_id in ids - self.apps.keys()}
        for address in addresses:
            if address is None:
                self.leadership.alarm.ring()
            else:
                self.nudge_node(address)

    def adopt(self, stored: recovery.Stored) -> None:
        app = self.apps[stored.app.id] = stored.app
        self.recorder.discard_ids()
        try:
            recovery.restore(stored, self.dispatcher, self.members)
        except Exception:
            log.exception("recovery_failed app=%s", app.name)
            self.forget(app)
        self.notes.expect([app.id])

    def _start_sending(self, app: App) -> None:
        app.sending = True
        log.info("leading app=%s epoch=%d", app.name, app.epoch)
        self.planner.scan_soon()
        for peer in app.peers.values():
            if peer.channel is not None:
                peer.channel.wake()
        self.members.on_native_change(app.id)
        self.changed.ring()

    def forget(self, app: App) -> None:
        """Drop all that memory holds of an app. If it is still ours, it is claimed and read anew."""
        if self.apps.get(app.id) is not app:
            return
        del self.apps[app.id]
        app.closed, app.sending = True, False
        self.journal.dirty.pop(app, None)
        for peer in app.peers.values():
            if peer.channel is not None:
                peer.channel.close()
        waiting = [*app.changes.then, *(item for item in app.late if not isinstance(item, Outcome))]
        app.changes.then, app.late = [], []
        for callback in waiting:
            callback(False)
        self.leadership.alarm.ring()
        self.changed.ring()

    def _forget_all(self) -> None:
        for app in list(self.apps.values()):
            self.forget(app)
