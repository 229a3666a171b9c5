"""Schedules made from other schedules, and the one that has a single time."""

from dataclasses import dataclass

from tickwheel.schedule.base import Schedule

NEVER = 2**62


@dataclass(frozen=True, slots=True)
class Once(Schedule):
    at: int

    def next_after(self, ms: int) -> int | None:
        return self.at if self.at > ms else None

    def count(self, after: int, until: int) -> int:
        return int(after < self.at <= until)


@dataclass(frozen=True, slots=True)
class Shifted(Schedule):
    inner: Schedule
    by_ms: int

    def next_after(self, ms: int) -> int | None:
        due = self.inner.next_after(ms - self.by_ms)
        return None if due is None else due + self.by_ms

    def count(self, after: int, until: int) -> int:
        return self.inner.count(after - self.by_ms, until - self.by_ms)


@dataclass(frozen=True, slots=True)
class Between(Schedule):
    """The due times from `first` to `last`, both included."""

    inner: Schedule
    first: int = 0
    last: int = NEVER

    def next_after(self, ms: int) -> int | None:
        due = self.inner.next_after(max(ms, self.first - 1))
        return due if due is not None and due <= self.last else None

    def count(self, after: int, until: int) -> int:
        after, until = max(after, self.first - 1), min(until, self.last)
        return self.inner.count(after, until) if after < until else 0
