"""A short seeded part of the fault suite. It judges the promises and times nothing; `make faults` does both."""

import pytest

from tests.conftest import skip_without
from tests.faults import campaign, faults
from tests.faults.executors import is_native
from tests.faults.judge import judge
from tests.faults.report import evidence
from tests.faults.rig import Rig
from tests.support.clocks import faketime_library
from tests.support.databases import SERVERS
from tests.support.waiting import wait_for

pytestmark = pytest.mark.timeout(300)


def small_cluster(kind, folder, **options):
    skip_without(SERVERS[kind].program(), SERVERS[kind].title)
    skip_without(faketime_library(), "libfaketime")
    return Rig(kind, folder, nodes=2, pairs_of_apps=1, **options)


def suffer(rig, *chosen):
    for fault in chosen:
        campaign.alone(rig, fault)
    return judge(rig, await_xxl_doubts=False)


@pytest.mark.parametrize(
    ("kind", "chosen"),
    [
        ("postgresql", "kill_leader freeze_leader_in_transaction commit_answer_lost database_clock_back"),
        ("mysql", "database_cut_off_silently commit_answer_lost database_restarted database_clock_forward"),
    ],
    ids=["postgresql", "mysql"],
)
def test_a_cluster_keeps_its_promises_under_faults(kind, chosen, tmp_path):
    with small_cluster(kind, tmp_path, seed=3) as rig:
        verdict = suffer(rig, *(faults.BY_NAME[name] for name in chosen.split()), faults.callbacks_duplicated)
    assert not verdict.broken, "\n".join(evidence(verdict))
    assert len(rig.events) >= 3
    assert {write.kind for write in rig.users.writes} == {"trigger", "edit", "pause", "resume"}


def test_one_node_on_sqlite_killed_at_random_moments_runs_every_due_time_once(tmp_path):
    with Rig("sqlite", tmp_path, nodes=1, pairs_of_apps=1, seed=2) as rig:
        verdict = suffer(rig, *[faults.kill_leader] * 5)
    assert not verdict.broken, "\n".join(evidence(verdict))
    # The judge has seen to every other way for a run with a long grace not to start on a native executor.
    assert [(job, run) for job, _, run in verdict.not_run if is_native(job) and run.reason == "queue_full"] == []


def test_the_suite_notices_a_node_that_sends_without_raising_the_mark(tmp_path):
    with small_cluster("postgresql", tmp_path, sabotage="mark") as rig:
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
    with Rig("sqlite", tmp_path, nodes=1, pairs_of_apps=1, sabotage="acknowledge") as rig:
        assert not rig.stragglers(rig.steady_jobs)
        verdict = suffer(rig, faults.kill_leader)
    assert "writes_lost" in verdict.broken
