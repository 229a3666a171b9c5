"""Random expressions, each made together with a plain test of what it means, against a walk over the calendar."""

import random
from calendar import monthrange
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tickwheel.errors import Invalid
from tickwheel.schedule import cron_schedule

MINUTE = timedelta(minutes=1)
DAYS_OF_CHANGE = [
    ("Europe/Berlin", "2030-03-31"),
    ("Europe/Berlin", "2030-10-27"),
    ("America/New_York", "2030-11-03"),
    ("Australia/Lord_Howe", "2030-04-07"),
    ("Australia/Lord_Howe", "2030-10-06"),
    ("America/Sao_Paulo", "2017-10-15"),
    ("America/Sao_Paulo", "2018-02-18"),
    ("America/Havana", "2022-11-06"),
    ("Pacific/Apia", "2011-12-30"),
]


def random_field(rng, low, high):
    if rng.random() < 0.3:
        return "*", set(range(low, high + 1))
    items, values = [], set()
    for _ in range(rng.randint(1, 3)):
        first, last, step = rng.randint(low, high), rng.randint(low, high), rng.randint(1, 6)
        walk = [*range(first, high + 1), *range(low, first)]
        walk = walk[: walk.index(last) + 1]
        text, chosen = rng.choice(
            [
                (f"{first}", [first]),
                (f"{first}-{last}", walk),
                (f"{first}-{last}/{step}", walk[::step]),
                (f"{first}/{step}", range(first, high + 1, step)),
            ]
        )
        items.append(text)
        values.update(chosen)
    return ",".join(items), values


def random_days(rng):
    """The two day fields, and whether a date matches them."""

    def length(date):
        return monthrange(date.year, date.month)[1]

    def weekday(date):
        return date.isoweekday() % 7 + 1

    def nearest_workday(date, target):
        workdays = [day for day in range(1, length(date) + 1) if date.replace(day=day).weekday() < 5]
        return target <= length(date) and date.day == min(workdays, key=lambda day: abs(day - target))

    (day_text, days), (weekday_text, weekdays) = random_field(rng, 1, 31), random_field(rng, 1, 7)
    n, w, week = rng.choice([1, 2, 15, 29, 30, 31]), rng.randint(1, 7), rng.randint(1, 5)
    return rng.choice(
        [
            (day_text, "?", lambda date: date.day in days),
            ("?", weekday_text, lambda date: weekday(date) in weekdays),
            (f"{n},L-{w}", "?", lambda date: date.day in (n, length(date) - w)),
            (f"{n}W", "?", lambda date: nearest_workday(date, n)),
            ("LW", "?", lambda date: nearest_workday(date, length(date))),
            ("?", f"{w}L", lambda date: weekday(date) == w and date.day + 7 > length(date)),
            ("?", f"{w}#{week}", lambda date: weekday(date) == w and (date.day + 6) // 7 == week),
        ]
    )


def check(rng, schedule, start, end, instants):
    start, end, *expected = (int(instant.timestamp()) * 1000 for instant in (start, end, *instants))
    assert schedule.latest(start - 1, end - 1, len(expected) + 1) == expected
    for _ in range(20):
        edges = [rng.choice([rng.randrange(start, end), *expected]) - rng.choice([0, 1]) for _ in range(2)]
        after, until, limit = min(edges), max(edges), rng.randint(1, 5)
        inside = [due for due in expected if after < due <= until]
        assert schedule.count(after, until) == len(inside)
        assert schedule.latest(after, until, limit) == inside[-limit:]


@pytest.mark.parametrize("seed", range(4))
def test_dates(seed):
    rng = random.Random(seed)
    for _ in range(25):
        (day, weekday, matches), (month, months) = random_days(rng), random_field(rng, 1, 12)
        start = datetime(rng.randint(1971, 2110), 1, 1, tzinfo=UTC)
        dates = [date for n in range(500) if (date := start + timedelta(days=n)).month in months and matches(date)]
        try:
            schedule = cron_schedule(f"7,59 0 0,23 {day} {month} {weekday}", "UTC")
        except Invalid:
            assert not dates
            continue
        expected = [date.replace(hour=hour, second=second) for date in dates for hour in (0, 23) for second in (7, 59)]
        check(rng, schedule, start, start + timedelta(days=500), expected)


@pytest.mark.parametrize(("zone", "day"), DAYS_OF_CHANGE)
def test_times_around_a_clock_change(zone, day):
    rng = random.Random(zone + day)
    start = datetime.fromisoformat(f"{day}T00:00Z") - timedelta(days=1)
    instants = [start + n * MINUTE for n in range(3 * 24 * 60)]
    walls = [instant.astimezone(ZoneInfo(zone)).replace(tzinfo=None) for instant in instants]
    assert walls[-1] - walls[0] != instants[-1] - instants[0]
    for _ in range(12):
        (minute, minutes), (hour, hours) = random_field(rng, 0, 59), random_field(rng, 0, 23)
        expected, reached = [], walls[0] - MINUTE
        for instant, wall in zip(instants, walls, strict=True):
            newly_reached = [reached + (n + 1) * MINUTE for n in range((wall - reached) // MINUTE)]
            reached = max(reached, wall)
            candidates = [wall] if len(hours) == 24 else newly_reached
            if any(time.hour in hours and time.minute in minutes for time in candidates):
                expected.append(instant)
        check(rng, cron_schedule(f"{minute} {hour} * * *", zone), start, instants[-1] + MINUTE, expected)
