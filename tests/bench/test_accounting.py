from xml.etree import ElementTree

import pytest

from bench import report, scenarios
from bench.accounting import Arrival, Jobs, tally
from bench.contenders import Tickwheel
from tickwheel.schedule import cron_schedule

START = 1_800_000_000
WINDOW = range(START + 10, START + 20)


def arrivals(jobs, late_ms=lambda key, second: 3, stamps_due_time=True):
    """A scheduler's runs from before the window until after it. A lateness of None drops the run."""
    runs = []
    for second in range(START, START + 40):
        for key in jobs.keys:
            if jobs.is_due(key, second) and (late := late_ms(key, second)) is not None:
                at_ms = second * 1000 + late
                runs.append(Arrival(key, len(runs), second * 1000 if stamps_due_time else at_ms, at_ms * 10**6))
    return runs


@pytest.mark.parametrize("stamps_due_time", [True, False])
@pytest.mark.parametrize("period", [1, 5])
def test_a_lost_a_doubled_and_a_late_run_are_each_noticed(period, stamps_due_time):
    jobs = Jobs("app", 4, period)

    def count(late_ms, twice=()):
        runs = arrivals(jobs, lambda *fire: late_ms if fire == (0, START + 15) else 3, stamps_due_time)
        runs += [run for run in runs if (run.key, run.stamp_ms // 1000) in twice]
        result = tally(jobs, WINDOW, runs, stamps_due_time=stamps_due_time)
        assert (result.due, result.p50_ms, result.stray) == (40, 3, 0)
        return result.lost, result.doubled, result.max_ms, result.held

    assert count(3) == (0, 0, 3, True)
    assert count(None) == (1, 0, 3, False)
    assert count(3, twice=[(0, START + 15)]) == (0, 1, 3, False)
    assert count(1002) == (0, 0, 1002, False)


def test_a_stall_counts_in_full_although_the_runs_are_stamped_after_it():
    jobs = Jobs("app", 1)
    runs = arrivals(jobs, lambda _, at: (START + 17 - at) * 1000 + at % 10 if 12 <= at - START < 17 else 20, False)
    result = tally(jobs, WINDOW, runs, stamps_due_time=False)
    assert (result.lost, result.max_ms) == (0, 5002)


def test_a_scheduler_that_stops_still_owes_its_runs():
    result = tally(Jobs("app", 4), WINDOW, [])
    assert (result.due, result.lost, result.p99_ms, result.held) == (40, 40, None, False)


def test_a_run_that_is_early_or_not_due_is_stray():
    jobs = Jobs("app", 1, 5)
    not_due = Arrival(0, 999, (START + 11) * 1000, (START + 11) * 10**9)
    early = arrivals(jobs, lambda _, second: -1 if second == START + 12 else 3)
    assert tally(jobs, WINDOW, [*early, not_due]).stray == 2


@pytest.mark.parametrize("only", [None, WINDOW])
@pytest.mark.parametrize("period", [1, 5])
def test_the_cron_that_schedulers_get_says_the_due_times_that_are_expected(period, only):
    jobs = Jobs("app", 2, period, only, first_key=7)
    for key in jobs.keys:
        times = cron_schedule(jobs.cron(key), "UTC").latest(START * 1000 - 1, (START + 119) * 1000, 1000)
        assert times == [second * 1000 for second in range(START, START + 120) if jobs.is_due(key, second)]


@pytest.mark.parametrize("limit", [0, 1, 70, 1000, 7300, 10**6])
def test_the_search_ends_within_a_step_of_the_limit(limit):
    best = min(limit, 50_000)
    assert best / scenarios.SEARCH_STEP <= scenarios.highest_held(lambda rate: rate <= limit, 1000, 50_000) <= best


@pytest.mark.parametrize("link", ["native", "xxl"])
def test_real_runs_are_counted_found_on_record_and_drawn(link):
    settings = scenarios.Settings(rate=5, seconds=2, period=1, warm=1, patience=60, ramp=1)
    [row] = scenarios.steady(Tickwheel(link, "sqlite"), settings)
    assert (row["due"], row["lost"], row["doubled"], row["states"]) == (10, 0, 0, {"succeeded": 10})
    assert f"tickwheel {link}" in report.table([row])
    picture = ElementTree.fromstring(report.plot([{**row, "contender": "<a & b>"}]))
    assert "<a & b> (sqlite)" in [element.text for element in picture.iter()]
