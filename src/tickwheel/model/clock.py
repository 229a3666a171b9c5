"""When a step of the database's clock is more than an outage."""

from typing import NamedTuple

LONG_STEP_MS = 600_000
"""A step forward by more than this may be a mistake."""
CORRECTION_WAIT_MS = 600_000
CORRECTION_MS = 180_000
"""A step back by more than this corrects a mistake. Jobs simply wait out a shorter one."""


class ClockStep(NamedTuple):
    """A long step forward."""

    start: int
    end: int

    def may_be_corrected(self, now: int) -> bool:
        """False once it has been corrected, and once we have waited for that in vain."""
        return self.end - CORRECTION_MS <= now < self.end + CORRECTION_WAIT_MS
