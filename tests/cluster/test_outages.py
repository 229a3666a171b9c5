"""Real nodes and executors through a database that is away, or frozen for one node."""

import time

from sqlalchemy import make_url

from tests.cluster.steps import await_success, define, start_executors
from tests.faults.executors import app_entry
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for
from tickwheel.model.documents import DOCUMENT, validate


def test_a_run_outlasts_a_database_that_is_away_for_longer_than_lost_after(postgresql, start_nodes, stack, tmp_path):
    url = make_url(postgresql.new_database())
    proxy = stack.enter_context(Proxy(url.port))
    (node,) = start_nodes(url.set(port=proxy.port).render_as_string())
    define(node.client, ["native"], endless={"retries": 3, "retry_delay": 0}, tick={"every": "1s"})
    node.client.apply(validate(DOCUMENT, {"apps": [app_entry("native") | {"lost_after": "8s"}]}))
    record = start_executors(stack, tmp_path, ["native", "native"], node.url)
    (run,) = node.client.trigger("native", "endless")
    wait_for(lambda: node.client.run(run.id).state == "running")
    proxy.cut()
    time.sleep(10)  # the fault itself
    proxy.heal()
    wait_for(node.is_ready)
    for _ in range(2):
        await_success(node.client, record, "native", "tick")
    assert node.client.run(run.id).state == "running"
    assert [start.run for start in record.read().starts if start.job == "native/endless"] == [run.id]


def test_a_leader_whose_connections_freeze_at_a_commit_gives_up_its_lease(shared_url, start_nodes, stack, tmp_path):
    url = make_url(shared_url)
    proxy = stack.enter_context(Proxy(url.port))
    (leader,) = start_nodes(url.set(port=proxy.port).render_as_string())
    define(leader.client, ["native"], tick={"every": "1s", "grace": "1m", "overlap": "allow"})
    (other,) = start_nodes(shared_url)
    record = start_executors(stack, tmp_path, ["native"], leader.url, other.url)
    await_success(other.client, record, "native", "tick")
    assert proxy.freeze_at(rb"INSERT INTO tw_runs", at_commit=True, seconds=30)
    wait_for(lambda: "lease_lost" in leader.log())
    for _ in range(2):
        await_success(other.client, record, "native", "tick")
    dues = sorted(start.due for start in record.read().starts)
    assert dues == list(range(dues[0], dues[-1] + 1, 1000))
