"""A short seeded part of the fault suite. It judges the promises and times nothing; `make faults` does both."""

import pytest

from tests.conftest import skip_without
from tests.faults import campaign, faults, load
from tests.faults.executors import is_native
from tests.faults.judge import judge
from tests.faults.report import evidence
from tests.faults.rig import Rig
from tests.support.clocks import faketime_library
from tests.support.databases import SERVERS
from tests.support.waiting import wait_for
from tickwheel.model.values import to_ms

pytestmark = pytest.mark.timeout(300)

PAIR = ("native0", "xxl0")


def small_cluster(kind, folder, **options):
    skip_without(SERVERS[kind].program(), SERVERS[kind].title)
    skip_without(faketime_library(), "libfaketime")
    return Rig(kind, folder, nodes=2, **{"apps": PAIR} | options)


def one_sabotaged_node(folder, sabotage, *jobs):
    return Rig("sqlite", folder, nodes=1, apps=["native0"], jobs=("quick", *jobs), sabotage=sabotage)


def suffer(rig, *chosen):
    for fault in chosen:
        campaign.alone(rig, fault)
    return judge(rig, await_xxl_doubts=False)


@pytest.mark.parametrize(
    ("kind", "chosen"),
    [
        (
            "postgresql",
            "kill_leader freeze_leader_in_transaction commit_answer_lost database_clock_back",
        ),
        ("mysql", "database_cut_off_silently commit_answer_lost database_restarted database_clock_forward"),
    ],
    ids=["postgresql", "mysql"],
)
def test_a_cluster_keeps_its_promises_under_faults(kind, chosen, tmp_path):
    with small_cluster(kind, tmp_path, seed=3) as rig:
        verdict = suffer(rig, *(faults.BY_NAME[name] for name in chosen.split()), faults.callbacks_duplicated)
    assert not verdict.broken, "\n".join(evidence(verdict))
    assert len(rig.events) >= 3
    kinds = {"trigger", "edit", "pause", "resume", "one-off", "backfill", "task", "timer", "fan-out"}
    assert {write.kind for write in rig.users.writes} >= kinds


def test_one_node_on_sqlite_killed_at_random_moments_runs_every_due_time_once(tmp_path):
    with Rig("sqlite", tmp_path, nodes=1, apps=PAIR, seed=2) as rig:
        verdict = suffer(rig, *[faults.kill_leader] * 4)
    assert not verdict.broken, "\n".join(evidence(verdict))
    # The judge has seen to every other way for a run with a long grace not to start on a native executor.
    for job, due, run in verdict.not_run:
        if is_native(job) and run.job not in load.LONG and run.reason == "queue_full":
            assert len(queued_while_the_node_was_up(rig, verdict, job, due)) >= 10, run


def queued_while_the_node_was_up(rig, verdict, job, at):
    """A slow machine may fill a queue with these. The fires that an outage piled up must take no place in it."""
    dues = {start.due for start in rig.record.starts if start.job == job and start.due < at <= start.at}
    dues |= {due for of, due, run in verdict.not_run if of == job and due < at <= to_ms(run.finished_at)}
    return [due for due in dues if not any(kill.began < due < kill.ended - 3000 for kill in rig.events)]


def test_the_suite_notices_a_node_that_sends_without_raising_the_mark(tmp_path):
    with small_cluster("postgresql", tmp_path, apps=["xxl0"], jobs=tuple(load.STEADY), sabotage="mark") as rig:
        assert not rig.stragglers(rig.steady_jobs)
        leader, _ = rig.leader("xxl0")
        rig.proxies[leader].silence()  # what it sends from now on, the database never hears of
        starts = len(rig.record.read().starts)
        wait_for(lambda: sum(not is_native(start.job) for start in rig.record.read().starts[starts:]) > 3)
        leader.kill()
        rig.proxies[leader].cut()
        verdict = suffer(rig)
    assert "doubled" in verdict.broken


def test_the_suite_notices_a_node_that_acknowledges_before_committing(tmp_path):
    with Rig("sqlite", tmp_path, nodes=1, apps=["xxl0"], jobs=("quick", "triggered"), sabotage="acknowledge") as rig:
        assert not rig.stragglers(rig.steady_jobs)
        verdict = suffer(rig, faults.kill_leader)
    assert "writes_lost" in verdict.broken


def test_the_suite_notices_a_node_that_drops_the_triggers_of_a_busy_job(tmp_path):
    with one_sabotaged_node(tmp_path, "drop", "busy") as rig:
        wait_for(lambda: list(rig.nodes[0].client.runs("native0", "busy", state="skipped")))
        verdict = suffer(rig)
    assert set(verdict.broken) == {"not_done"}


def test_the_suite_notices_a_node_that_starts_a_job_beside_its_run_on_an_executor_that_is_cut_off(tmp_path):
    with one_sabotaged_node(tmp_path, "overlap", "long") as rig:
        (first,) = wait_for(lambda: rig.long_runs("native0"))
        with faults.link_cut(rig, next(each for each in rig.executors if each.name == first.executor)):
            wait_for(lambda: len(rig.long_runs("native0")) == 2)
        verdict = suffer(rig)
    assert [earlier for earlier, _ in verdict.broken["overlapped"]] == [first]


def test_the_suite_notices_a_node_that_starts_cancelled_timers_and_ignores_limits(tmp_path):
    with one_sabotaged_node(tmp_path, "cancel,limits", "timer", *load.LIMITED) as rig:
        wait_for(lambda: any(write.kind == "cancel" for write in rig.users.writes))
        wait_for(lambda: sum(start.job == "native0/locked-b" for start in rig.record.read().starts) > 1)
        verdict = suffer(rig)
    assert "cancel" in {write.kind for write, _ in verdict.broken["after_cancel"]}
    assert {limit for limit, _ in verdict.broken["over_limit"]} == {"max_concurrent", "rate", "lock"}


def test_the_suite_notices_a_node_that_stops_firing_and_says_that_it_is_well(tmp_path):
    with one_sabotaged_node(tmp_path, "stall") as rig:
        rig.watch.looks = 3
        wait_for(lambda: rig.watch.stalls)
        verdict = suffer(rig)
    assert "stalled" in verdict.broken
