"""What the database's clock read at each moment of this machine's."""

import itertools
import math
from typing import NamedTuple

from tests.faults.record import wall_ms
from tickwheel.store.cluster import LEASE_MS

MONTH_MS = 30 * 86_400_000


class Mistake(NamedTuple):
    """A time for which the clock was a month ahead. All on this machine's clock."""

    began: int
    corrected: int
    over: int
    """Every app had fired again."""


class DatabaseClock:
    """Its readings leave the mistakes out."""

    def __init__(self):
        self.steps = [(0, 0)]
        """From when each offset held."""
        self.mistakes = []

    def at(self, wall):
        return wall + next(offset for since, offset in reversed(self.steps) if since <= wall)

    def reached(self, wall):
        """The furthest that a node may have thought it to be: one learns of a step back within a lease."""
        ends = [since + LEASE_MS for since, _ in self.steps[1:]] + [wall]
        return max(
            min(end, wall) + offset for (since, offset), end in zip(self.steps, ends, strict=True) if since <= wall
        )

    def most_elapsed(self, first, last):
        """The most time that a node may have thought to pass: one learns of a step forward within a lease."""
        if self.was_wrong(first, last):
            return math.inf
        steps = [(since, after - before) for (_, before), (since, after) in itertools.pairwise(self.steps)]
        return last - first + sum(max(step, 0) for since, step in steps if first - LEASE_MS <= since <= last)

    def steady(self, first, last):
        stepped = any(first - 4 * LEASE_MS <= since <= last + LEASE_MS for since, _ in self.steps)
        return not (stepped or self.was_wrong(first, last))

    def was_wrong(self, first, last):
        """From when until when, for each mistake that touches this time."""
        return [(each.began, each.over) for each in self.mistakes if first <= each.over and each.began <= last]

    def is_far_ahead(self, instant):
        """Whether only a mistake can have reached it."""
        return instant > wall_ms() + MONTH_MS // 2

    def had_wrongly_reached(self, instant, wall, within_ms=None):
        """Whether a mistake had got so far by then, and was not corrected more than `within_ms` before."""
        return any(
            each.began <= wall
            and instant <= self.reached(min(wall, each.corrected + LEASE_MS)) + MONTH_MS + 1
            and (within_ms is None or wall <= each.corrected + within_ms)
            for each in self.mistakes
        )
