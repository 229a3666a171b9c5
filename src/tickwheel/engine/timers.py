"""Turns the wheel: fires come due, retries and backfills get their turn, and marks are raised ahead of them."""

import asyncio
from typing import TYPE_CHECKING

from tickwheel.engine.state import (
    HELD,
    App,
    Fire,
    Job,
    Run,
)
from tickwheel.engine.wheel import Wheel
from tickwheel.loops.alarms import Alarm

if TYPE_CHECKING:
    from tickwheel.engine.dispatcher import Dispatcher

MARK_LEAD_MS = 150
MARK_STEP_MS = 50
FIRES_A_TURN = 500
"""After so many the event loop gets a turn, so that the first of a burst leave while the rest are still being fired."""

Timer = Fire | Run | Job | tuple[App, int]
"""A fire that comes due, a retry, a backfill's next turn, or a mark to raise."""


class Timers:
    def __init__(self, dispatcher: "Dispatcher") -> None:
        self.dispatcher = dispatcher
        self.clock = dispatcher.clock
        self.journal = dispatcher.journal
        self.alarm = Alarm()
        self._wheel: Wheel[Timer] = Wheel()

    async def run(self) -> None:
        while True:
            await self.fire_due()
            earliest = self._wheel.earliest
            await self.alarm.sleep(1000 if earliest is None else min(earliest - self.clock.now(), 1000))

    async def fire_due(self) -> None:
        while items := self._wheel.pop(now := self.clock.now()):
            for count, item in enumerate(items, 1):
                if isinstance(item, Fire):
                    if item in item.job.ahead and not item.job.app.closed:
                        item.job.ahead.remove(item)
                        self.dispatcher.turns.admit(item, now)
                elif isinstance(item, Run):
                    if item.phase is HELD and not item.fire.job.app.closed:
                        self.dispatcher.resume(item, now)
                elif isinstance(item, Job):
                    if not item.app.closed:
                        self.dispatcher.turns.release(item, now)
                else:
                    self._raise_mark(*item)
                if count % FIRES_A_TURN == 0:
                    await asyncio.sleep(0)
                    now = self.clock.now()

    def at(self, at: int, item: Timer) -> None:
        earliest = self._wheel.earliest
        self._wheel.add(at, item)
        if earliest is None or at < earliest:
            self.alarm.ring()

    def cover(self, app: App, ready: int) -> None:
        """See to it that the app's mark has passed this instant shortly before it comes."""
        mark = -(-ready // MARK_STEP_MS) * MARK_STEP_MS
        if mark not in app.marks_ahead:
            app.marks_ahead.add(mark)
            self.at(mark - MARK_STEP_MS - MARK_LEAD_MS, (app, mark))

    def _raise_mark(self, app: App, mark: int) -> None:
        app.marks_ahead.discard(mark)
        if mark > app.mark and not app.closed:
            changes = self.journal.open(app)
            changes.mark = max(changes.mark, mark)
            self.journal.hurry()
