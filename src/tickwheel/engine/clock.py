"""The database's time, sampled and carried forward on the monotonic clock."""

import logging
import math
import time
from collections.abc import Awaitable, Callable

from tickwheel.loops.alarms import monotonic_ms
from tickwheel.model.clock import LONG_STEP_MS, ClockStep

log = logging.getLogger(__name__)

STEP_MS = 1000


class Clock:
    def __init__(self) -> None:
        self.step: ClockStep | None = None
        """The latest long step forward that this node has seen or heard of."""
        self._offset_ns: int | None = None
        self._in_touch_until = math.inf
        self._out_of_touch_ms = 0

    def now(self) -> int:
        """Milliseconds since 1970. It errs on the slow side, so that nothing starts early."""
        assert self._offset_ns is not None, "the clock has not been set from the database yet"
        return (time.monotonic_ns() + self._offset_ns) // 1_000_000

    def monotonic(self) -> int:
        """Milliseconds on a clock that never steps, for leases and the pace of loops."""
        return monotonic_ms()

    def elapsed(self) -> int:
        """Milliseconds for which this node has been able to hear from executors. Every wait for one is timed on it.

        It stands still while the node is frozen or cut off from the database, since that is not the executor's doing.
        """
        monotonic = self.monotonic()
        return (monotonic if monotonic < self._in_touch_until else int(self._in_touch_until)) - self._out_of_touch_ms

    def in_touch_until(self, monotonic: int) -> None:
        self._out_of_touch_ms += int(max(self.monotonic() - self._in_touch_until, 0))
        self._in_touch_until = max(monotonic, self.monotonic())

    def may_be_wrong(self) -> bool:
        """Whether it has jumped far ahead a short while ago, and may yet be set back."""
        return self.step is not None and self.step.may_be_corrected(self.now())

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
        if known is not None:
            self.stepped((least - known if least > known else most - known) // 1_000_000)

    def stepped(self, by_ms: int) -> None:
        """Call it once `now` gives the new time."""
        now = self.now()
        if by_ms > LONG_STEP_MS:
            self.step = ClockStep(now - by_ms, now)
        elif not self.may_be_wrong():
            self.step = None  # or it would count again when its time really comes
        if by_ms < -STEP_MS:
            log.warning("clock_stepped_back: no due time fires a second time", extra={"by_ms": -by_ms})
        elif by_ms > STEP_MS:
            log.warning("clock_stepped_forward: what it passed over is treated as an outage", extra={"by_ms": by_ms})
