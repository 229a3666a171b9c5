"""Rules of a run's life, on one app with no node around it."""

import re
from pathlib import Path

import pytest

from tests.engine.one_app import JOB, OneApp
from tickwheel.engine.app import lifecycle
from tickwheel.engine.app.app import App
from tickwheel.store.runs import inbox


def test_the_architecture_page_draws_the_table_of_transitions():
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
    drawn = re.findall(r"^ +([A-Z_]+) --> ([A-Z_]+): ", page, re.MULTILINE)
    assert sorted(drawn) == sorted((old.name, new.name) for old, news in lifecycle.TRANSITIONS.items() for new in news)


def test_a_step_that_is_not_in_the_table_is_an_error(monkeypatch):
    monkeypatch.setitem(lifecycle.TRANSITIONS, lifecycle.SENT, frozenset())
    one = OneApp()
    with pytest.raises(RuntimeError, match="from SENT to ENDED"):
        one.finish(one.trigger())


def test_a_due_time_is_sent_at_its_millisecond_and_no_sooner():
    one = OneApp(every="2s")
    one.go(1.999)
    assert one.got == []
    one.go(2)
    assert [one.rows[run].due_at for run in one.got] == [2000]


def test_retry_delays_grow_and_a_killed_run_gets_none():
    one = OneApp(retries=5, retry_delay="2s")
    one.trigger()
    for sent, at in ((1, 2.001), (2, 6.001)):
        one.finish(one.got[-1], outcome="failed")
        one.go(at - 0.001)
        assert len(one.got) == sent
        one.go(at)
    one.note(inbox.Kill(last := one.got[-1]))
    one.finish(last, outcome="failed")  # it failed by itself just before the stop arrived
    one.go(100)
    assert (one.stops, len(one.got)) == ([(last, "kill")], 3)


def test_why_a_run_waits_is_told_to_stop_and_ends_do_not_mix():
    one = OneApp(room=1, overlap="allow", timeout="1s")
    first, second = one.trigger(), one.trigger()
    one.go(5)
    assert [one.outcome(first), one.outcome(second)] == [("waiting", "timeout"), ("waiting", "no_capacity")]
    one.finish(first, outcome="timed_out")
    one.finish(second)
    assert [one.outcome(first), one.outcome(second)] == [("timed_out", "timeout"), ("succeeded", None)]


def test_a_long_chain_of_endings_needs_no_deep_stack():
    one = OneApp(grace="1s", app={"max_concurrent": 1}, overlap="allow", shards=5000)
    first = one.trigger()
    one.ms += 2000
    one.finish(first)
    assert [row.state for row in one.rows.values()].count("missed") == 4999


def test_a_backfill_has_one_timer_however_long_it_is():
    one = OneApp(every="1h", start_at="1971-01-01T00:00:00Z")
    one.note(inbox.Backfilled(JOB, list(range(1, 301)), 1, None, 250, 0))
    timers = 0
    while len(one.got) < 300:
        one.finish(one.got[-1])
        one.ms = one.app.next_timer
        while (at := one.app.next_timer) is not None and at <= one.ms:
            timers += 1
            one.tell(App.time_passed)
    assert (timers, one.ms) == (299, 1 + 299 * 250)
