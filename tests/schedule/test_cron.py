from datetime import datetime

import pytest

from tickwheel.errors import Invalid
from tickwheel.schedule import Every, cron_schedule, load_zone


def ms(text):
    return int(datetime.fromisoformat(text).timestamp() * 1000)


def following(cron, zone, after, count):
    schedule, times, due = cron_schedule(cron, zone), [], ms(after)
    while len(times) < count and (due := schedule.next_after(due)) is not None:
        times.append(datetime.fromtimestamp(due / 1000, load_zone(zone)))
    return times


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("0 0 9 1,L * ?", "01-01 09, 01-31 09, 02-01 09, 02-28 09"),
        ("0 0 9 L-1,L * ?", "01-30 09, 01-31 09, 02-27 09, 02-28 09"),
        ("0 0 9 1W,15W 6,9 ?", "06-03 09, 06-14 09, 09-02 09, 09-16 09"),
        ("0 0 9,17 1W 6 ?", "06-03 09, 06-03 17, 06-02 09, 06-02 17"),
        ("0 0 9,17 LW 3,8 ?", "03-29 09, 03-29 17, 08-30 09, 08-30 17"),
        ("0 0 9,17 L * ?", "01-31 09, 01-31 17, 02-28 09, 02-28 17"),
        ("0 0 9 31W * ?", "01-31 09, 03-29 09, 05-31 09, 07-31 09"),
        ("0 0 9,17 ? * 6L", "01-25 09, 01-25 17, 02-22 09, 02-22 17"),
        ("0 0 9 ? * tue#5", "01-29 09, 04-30 09, 07-30 09"),
        ("0 0 9 ? * 1", "01-06 09, 01-13 09"),
        ("0 0 9 ? * L", "01-05 09, 01-12 09"),
        ("0 0 9 * * Friday-Monday", "01-04 09, 01-05 09, 01-06 09, 01-07 09, 01-11 09"),
        ("0 0 22-2/2 * * ?", "01-01 02, 01-01 22, 01-02 00"),
        ("0 9 * * 1", "01-07 09, 01-14 09"),
        ("0 9 * * 0", "01-06 09, 01-13 09"),
        ("0 9 * * 6-7", "01-05 09, 01-06 09, 01-12 09"),
        ("0 9 10 * MON", "01-07 09, 01-10 09, 01-14 09"),
        ("0 9 */2 * MON", "01-07 09, 01-21 09, 02-11 09"),
        ("0 9 1-31 * MON", "01-01 09, 01-02 09"),
        ("*/60 * * * *", "01-01 01, 01-01 02"),
        (" 0\t9\u00a0*  * *\n", "01-01 09, 01-02 09"),
        ("@daily", "01-02 00, 01-03 00"),
        ("@Weekly", "01-06 00, 01-13 00"),
    ],
)
def test_due_days_and_hours_in_2030(cron, expected):
    times = following(cron, "UTC", "2030-01-01T00:00Z", expected.count(",") + 1)
    assert ", ".join(f"{time:%m-%d %H}" for time in times) == expected


@pytest.mark.parametrize(
    ("cron", "zone", "after", "expected"),
    [
        ("30 2 * * *", "Europe/Berlin", "2030-03-30T12:00Z", "31 03:00+0200, 01 02:30+0200"),
        ("0,30 2,3 * * *", "Europe/Berlin", "2030-03-30T12:00Z", "31 03:00+0200, 31 03:30+0200, 01 02:00+0200"),
        ("30 * * * *", "Europe/Berlin", "2030-03-31T00:00Z", "31 01:30+0100, 31 03:30+0200"),
        ("30 2 * * *", "Europe/Berlin", "2030-10-26T12:00Z", "27 02:30+0200, 28 02:30+0100"),
        ("30 2 * * *", "Europe/Berlin", "2030-10-27T02:10+01:00", "28 02:30+0100"),
        ("30 * * * *", "Europe/Berlin", "2030-10-27T00:00Z", "27 02:30+0200, 27 02:30+0100, 27 03:30+0100"),
        ("15 2 * * *", "Australia/Lord_Howe", "2030-10-05T00:00Z", "06 02:30+1100, 07 02:15+1100"),
        ("45 * * * *", "Australia/Lord_Howe", "2030-04-06T14:00Z", "07 01:45+1100, 07 01:45+1030, 07 02:45+1030"),
        ("@daily", "America/Sao_Paulo", "2017-10-14T12:00Z", "15 01:00-0200, 16 00:00-0200"),
        ("0 30 * 17 2 ? 2018", "America/Sao_Paulo", "2018-02-17T23:45-02:00", "17 23:30-0300"),
        ("0 12 * * *", "Pacific/Apia", "2011-12-29T13:00-10:00", "31 00:00+1400, 31 12:00+1400"),
    ],
)
def test_clock_changes(cron, zone, after, expected):
    times = following(cron, zone, after, expected.count(",") + 1)
    assert ", ".join(f"{time:%d %H:%M%z}" for time in times) == expected


def test_a_schedule_with_no_time_left_is_valid():
    assert [time.year for time in following("0 0 0 29 2 ? 2028-2033", "UTC", "2020-01-01T00:00Z", 5)] == [2028, 2032]


def test_a_year_of_seconds_is_counted_across_both_clock_changes():
    start, end = ms("2030-01-01T00:00+01:00"), ms("2031-01-01T00:00+01:00")
    every_second = cron_schedule("* * * * * ?", "Europe/Berlin")
    assert every_second.count(start, end) == 365 * 86_400
    assert every_second.latest(start, end + 999, 3) == [end - 2000, end - 1000, end]
    assert cron_schedule("* * 2 * * ?", "Europe/Berlin").count(start, end) == 364 * 3600 + 1


@pytest.mark.parametrize(
    ("cron", "message"),
    [
        ("0 0 9，17 * * ?", "hour '9，17' holds '，'"),
        ("0 0 ９ * * ?", "hour '９'"),
        ("*/0 * * * * ?", r"second '\*/0' needs a step from 1"),
        ("*/90 * * * *", "minute .* use `every`"),
        ("0 0 9 ? * MONKEY", "day of week 'MONKEY'"),
        ("0 0 9 ? * 0", "day of week '0' is not a number from 1 to 7"),
        ("0 0 9 ? * 2#6", "day of week .* from 1 to 5"),
        ("0 0 9 ? * 2L,6L", "day of week .* stand alone"),
        ("0 0 24 * * ?", "hour '24'"),
        ("0 0 9, * * ?", "hour '9,'"),
        ("0 0 9-17-20 * * ?", "hour '9-17-20'"),
        ("0 0 0 31 2 ?", "day of month '31' never comes in month '2'"),
        ("0 0 30 FEB *", "day of month '30' never comes"),
        ("0 0 0 29 2 ? 2030", "day of month '29' never comes .* years"),
        ("0 0 9 1 * MON", "both given"),
        ("0 0 9 ? * ?", r"both '\?'"),
        ("0 0 9 * ?", "needs six fields"),
        ("0 0 9 * * ? 2035-2030", "year .* backwards"),
        ("@reboot", "@daily"),
        ("", "0 fields"),
        pytest.param("1," * 100_000, "the limit is 1000", id="long"),
    ],
)
def test_a_bad_expression_is_refused_by_field(cron, message):
    with pytest.raises(Invalid, match=message):
        cron_schedule(cron, "UTC")


def test_every_counts_from_1970():
    schedule = Every(700)
    assert [schedule.next_after(at) for at in (-1, 0, 699, 700)] == [0, 700, 700, 1400]
    assert [schedule.count(700, 2800), schedule.count(2800, 700)] == [3, 0]
    assert [schedule.latest(700, 2801, limit) for limit in (0, 2, 9)] == [[], [2100, 2800], [1400, 2100, 2800]]


def test_a_zone_is_found_in_any_case():
    assert [load_zone(name).key for name in ("asia/SHANGHAI", "utc")] == ["Asia/Shanghai", "UTC"]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("Asia/Shangai", "did you mean 'Asia/Shanghai'"),
        ("new york", "did you mean 'America/New_York'"),
        ("GMT+8", "use an IANA name"),
        ("localtime", "not a time zone"),
        ("../UTC", "not a time zone"),
    ],
)
def test_an_unknown_zone_gets_advice(name, advice):
    with pytest.raises(Invalid, match=advice):
        load_zone(name)
