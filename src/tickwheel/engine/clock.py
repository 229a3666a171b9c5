"""The database's time, sampled and carried forward on the monotonic clock."""

import logging
import time
from collections.abc import Awaitable, Callable

from tickwheel.loops.alarms import monotonic_ms

log = logging.getLogger(__name__)

STEP_MS = 1000


class Clock:
    def __init__(self) -> None:
        self._offset_ns: int | None = None

    def now(self) -> int:
        """Milliseconds since 1970. It errs on the slow side, so that nothing starts early."""
        assert self._offset_ns is not None, "the clock has not been set from the database yet"
        return (time.monotonic_ns() + self._offset_ns) // 1_000_000

    def elapsed(self) -> int:
        """Milliseconds on a clock that never steps, for how long we wait for an executor."""
        return monotonic_ms()

    async def consult(self, database_now: Callable[[], Awaitable[int]]) -> int:
        asked = time.monotonic_ns()
        database_ms = await database_now()
        self.sample(database_ms, asked, time.monotonic_ns())
        return database_ms

    def sample(self, database_ms: int, asked_ns: int, answered_ns: int) -> None:
        """The database read its clock somewhere between the two, which bounds the offset from both sides."""
        least = database_ms * 1_000_000 - answered_ns
        most = (database_ms + 1) * 1_000_000 - asked_ns
        known = self._offset_ns
        if known is not None and least <= known <= most:
            return
        self._offset_ns = least
        if known is not None and (step_ms := (least - known) // 1_000_000):
            if most - known < -STEP_MS * 1_000_000:
                log.warning("clock_stepped_back by_ms=%d: jobs wait for their stored due times", -step_ms)
            elif step_ms > STEP_MS:
                log.warning("clock_stepped_forward by_ms=%d: what it passed over is treated as an outage", step_ms)
