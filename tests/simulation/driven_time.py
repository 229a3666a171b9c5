"""An event loop whose time passes only when everything waits, and then in one step."""

import asyncio
import math

MOST_TURNS = 50_000
"""Of the loop, in one history. An ordinary one takes about a thousand."""


class Spinning(Exception):
    pass


class DrivenLoop(asyncio.BaseEventLoop):
    """It also stands in for the module `time`, where the product reads the monotonic clock."""

    def __init__(self):
        super().__init__()
        self.ms = 0
        self._turns = 0
        self._selector = self
        self._clock_resolution = 0.0005

    def time(self):
        return self.ms / 1000

    def monotonic_ns(self):
        return self.ms * 1_000_000

    time_ns = monotonic_ns

    def select(self, timeout):
        """What the loop calls in order to wait."""
        if timeout is None:
            raise Spinning("everything waits, and no timer is set")
        self._turns += 1
        if self._turns > MOST_TURNS:
            self._turns = 0
            raise Spinning(f"something keeps working and never ends, at {self.ms} ms")
        self.ms += math.ceil(timeout * 1000 - 0.001)

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass


async def sleep_ms(ms):
    await asyncio.sleep(ms / 1000)
