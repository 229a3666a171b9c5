"""From a job's fields to its due times, written once for the engine, previews and explanations."""

import hashlib
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from tickwheel.model.calendars import load_calendar
from tickwheel.model.jobs import OnHoliday, When
from tickwheel.model.runs import Detail, Reason
from tickwheel.model.values import MILLISECOND, from_ms, to_ms
from tickwheel.schedule import Every, Schedule, cron_schedule, load_zone
from tickwheel.schedule.calendars import DAY, SEARCH_DAYS, Calendar, NextWorkingDay, NthWorkingDay, day_of, day_start
from tickwheel.schedule.shapes import NEVER, Between, Once, Shifted

LAST_INSTANT = 250_000_000_000_000  # within the year 9999, beyond which there is no datetime


@dataclass(frozen=True, slots=True)
class Window:
    """The due times that an app fires: from `first`, and before `end`. A held app's has ended."""

    first: int = 0
    end: int = NEVER


ALWAYS = Window()


@dataclass(frozen=True, slots=True)
class Timing:
    schedule: Schedule | None
    """None for a job that runs only when triggered, after its parents, or a fixed delay after itself."""
    zone: ZoneInfo
    first: int
    last: int
    calendar: Calendar | None
    on_holiday: OnHoliday
    shift_ms: int

    def blackout_at(self, ms: int) -> str | None:
        """In words, if there is one."""
        if self.calendar is None or not (window := self.calendar.blackout_at(ms)):
            return None
        start, end = (from_ms(each).astimezone(self.zone).isoformat() for each in window)
        return f"there is a blackout from {start} to {end}"

    def excuse(self, due: int) -> tuple[Reason | Detail, str, int] | None:
        """Why the calendar skips this due time, and the instant until which that holds."""
        if self.calendar is None:
            return None
        if window := self.calendar.blackout_at(due):
            return Detail.BLACKOUT, str(self.blackout_at(due)), window[1]
        day = day_of(due - self.shift_ms, self.zone)  # jitter does not carry a run over into a holiday
        working = True if self.on_holiday is OnHoliday.RUN else self.calendar.is_working(day)
        if working:
            return None
        reason = Reason.CALENDAR_UNKNOWN if working is None else Reason.CALENDAR
        return reason, self.calendar.why_not(day), day_start(day + DAY, self.zone) + self.shift_ms

    def next_run_after(self, ms: int) -> int | None:
        """The next due time that the calendar does not skip. None also when it lies in a year that is not known."""
        for _ in range(SEARCH_DAYS):
            due = self.schedule.next_after(ms) if self.schedule else None
            if due is None or (excuse := self.excuse(due)) is None:
                return due
            if excuse[0] is Reason.CALENDAR_UNKNOWN:
                break
            ms = excuse[2] - 1
        return None

    def next_times(self, after: int, count: int) -> list[datetime]:
        """In its zone."""
        times: list[datetime] = []
        while len(times) < count and (due := self.next_run_after(after)) is not None and due < LAST_INSTANT:
            times.append(from_ms(after := due).astimezone(self.zone))
        return times


def timing_of(when: When, title: str, default_zone: str, calendar_spec: str | None, window: Window = ALWAYS) -> Timing:
    """`title` is `app/job`, which is what the job's jitter is drawn from."""
    zone = load_zone(when.zone or default_zone)
    calendar = None if calendar_spec is None else load_calendar(calendar_spec)
    first = 0 if when.start_at is None else to_ms(when.start_at)
    last = NEVER if when.end_at is None else to_ms(when.end_at)
    shift = 0
    if when.jitter:
        shift = int.from_bytes(hashlib.sha256(title.encode()).digest()[:8]) % (when.jitter // MILLISECOND)

    schedule: Schedule | None = None
    if when.cron is not None:
        schedule = cron_schedule(when.cron, zone.key)
    elif when.at is not None:
        schedule = Once(to_ms(when.at))
    elif when.every is not None:
        period = when.every // MILLISECOND
        schedule = Shifted(Every(period), first % period) if first % period else Every(period)
    if schedule is not None:
        if calendar is not None and when.working_day is not None:
            schedule = NthWorkingDay(schedule, calendar, zone, -1 if when.working_day == "last" else when.working_day)
        elif calendar is not None and when.on_holiday is OnHoliday.NEXT_WORKING_DAY:
            schedule = NextWorkingDay(schedule, calendar, zone)
        schedule = Shifted(schedule, shift) if shift else schedule
    first, last = max(first, window.first), min(last, NEVER if window.end == NEVER else window.end - 1)
    if schedule is not None and (first, last) != (0, NEVER):
        schedule = Between(schedule, first, last)
    return Timing(schedule, zone, first, last, calendar, when.on_holiday, shift)
