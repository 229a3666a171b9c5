"""This node's heartbeat: it keeps the lease, samples the database's clock, and joins anew when declared dead."""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version

from tickwheel.engine.clock import Clock
from tickwheel.engine.lanes import Lanes
from tickwheel.errors import Unavailable
from tickwheel.loops.alarms import monotonic_ms
from tickwheel.store import cluster, schema
from tickwheel.store.cluster import LEASE_MS, Node
from tickwheel.store.sql.database import Database

log = logging.getLogger(__name__)

BEAT_MS = 300
EMBEDDED_BEAT_MS = 1000


class Lease:
    def __init__(self, db: Database, clock: Clock, lanes: Lanes, address: str, on_death: Callable[[], None]) -> None:
        self.db = db
        self.clock = clock
        self.address = address
        self.period_ms = EMBEDDED_BEAT_MS if db.dialect.embedded else BEAT_MS
        self.node_id = ""
        self.leaving = False
        self.trouble: str | None = "starting"
        """Why the database cannot be used at the moment."""
        self.unbroken_since = 0
        self._lanes = lanes
        self._on_death = on_death
        self._valid_until = 0
        self._guards: set[asyncio.Timeout] = set()
        self._expiry: asyncio.TimerHandle | None = None

    def holds(self) -> bool:
        return monotonic_ms() <= self._lanes.lease_until

    def is_fresh(self) -> bool:
        return self.trouble is None and monotonic_ms() <= self._valid_until

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Interrupts the block when the lease runs out, which is long before a silent database's deadlines do."""
        lapsed = Unavailable("this node has lost touch with the database")
        if not self.holds():
            raise lapsed
        guard = asyncio.timeout(None)
        try:
            async with guard:
                self._guards.add(guard)
                yield
        except TimeoutError:
            if guard.expired():
                raise lapsed from None
            raise
        finally:
            self._guards.discard(guard)

    def _lapse(self) -> None:
        while self._guards:
            self._guards.pop().reschedule(0)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self.period_ms / 1000)
            try:
                await self.beat()
            except Unavailable as error:
                if self.trouble is None:
                    log.warning("database_away: %s", error)
                self.trouble = str(error)

    async def beat(self) -> None:
        began = monotonic_ms()  # the lease is timed from before the request
        async with self.db.heartbeat() as tx:
            now = await self.clock.consult(tx.now)
            offset = time.time_ns() // 1_000_000 - self.clock.now()
            alive = await cluster.renew_node(tx, self.node_id, now=now, clock_offset_ms=offset, leaving=self.leaving)
            if not alive:
                if self.node_id:
                    log.warning("node_declared_dead node=%s: joining as a new one", self.node_id)
                    self._on_death()
                self.node_id = self.db.owner = secrets.token_hex(6)
                node = Node(
                    self.node_id, self.address, version("tickwheel"), schema.head(), now, now, offset, self.leaving
                )
                await cluster.add_node(tx, node)
        if self.trouble is not None or began > self._valid_until - LEASE_MS // 2:
            self.unbroken_since = monotonic_ms()
        if self.trouble not in (None, "starting"):
            log.info("database_back")
        self.trouble = None
        self._valid_until = began + LEASE_MS
        # A lock on the file keeps a second node away from SQLite, so nobody can take over.
        self._lanes.lease_until = math.inf if self.db.dialect.embedded else self._valid_until
        if self._expiry is not None:
            self._expiry.cancel()
        if not self.db.dialect.embedded:
            self._expiry = asyncio.get_running_loop().call_later(
                (began + LEASE_MS - monotonic_ms()) / 1000, self._lapse
            )
