"""Which years a country's calendar knows. In a year that it does not know, every job on it is skipped."""

from datetime import date, timedelta

import holidays
import pytest

from tickwheel.schedule.calendars import ANNOUNCED_YEARLY, Calendar

YEARS = range(2027, 2032)
ANNOUNCED_YEAR_BY_YEAR = {"BY", "CN", "RU", "LK"}


def test_every_other_country_and_subdivision_has_working_days_in_the_coming_years():
    supported = holidays.list_supported_countries(include_aliases=False)
    places = [place for code, parts in supported.items() for place in (code, *(f"{code}-{part}" for part in parts))]
    assert len(places) > 900
    unknown = set()
    for place in places:
        calendar = Calendar(country=place)
        for year in YEARS:
            fortnight = {calendar.is_working(date(year, 7, 1) + timedelta(days)) for days in range(14)}
            if None in fortnight:
                unknown.add(place)
            else:
                assert fortnight == {True, False}, (place, year)
    assert unknown == ANNOUNCED_YEAR_BY_YEAR


@pytest.mark.parametrize("country", [*sorted(ANNOUNCED_YEAR_BY_YEAR), "CHN"])
def test_a_year_is_not_guessed_before_it_is_announced(country):
    assert Calendar(country=country).is_working(date(2027, 3, 3)) is True
    assert Calendar(country=country).is_working(date(2031, 3, 5)) is None
    assert Calendar(country=country, known_years=frozenset({2031})).is_working(date(2031, 3, 5)) is True


@pytest.mark.parametrize("country", sorted(ANNOUNCED_YEARLY))
def test_a_listed_country_has_moved_days_in_each_of_twenty_years(country):
    for year in range(2008, 2028):
        names = holidays.country_holidays(country, years=year, language="en_US").values()
        assert any("substituted" in name for name in names), year


@pytest.mark.parametrize(
    ("country", "day", "working"),
    [
        ("TW", "2027-01-04", True),
        ("TW", "2027-03-01", False),  # Peace Memorial Day is on the Sunday before
        ("HU", "2026-01-10", True),  # a Saturday, worked in place of 2 January
        ("HU", "2027-01-04", True),
        ("HU", "2027-03-15", False),
        ("VN", "2027-01-04", True),
        ("VN", "2027-09-02", False),
        ("CN", "2027-01-31", True),  # a Sunday
    ],
)
def test_holidays_and_moved_days_count(country, day, working):
    assert Calendar(country=country).is_working(date.fromisoformat(day)) is working
