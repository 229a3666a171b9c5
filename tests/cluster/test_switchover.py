"""The primary becomes read-only, and its standby takes its place behind the same address."""

from collections import Counter

import pytest
import urllib3

from tests.cluster.steps import await_success, define, start_executors
from tests.conftest import skip_without
from tests.support.databases import SERVERS, Mysql, sql
from tests.support.replication import PAIRS
from tests.support.waiting import wait_for
from tickwheel.errors import Unavailable


@pytest.fixture(params=PAIRS)
def pair(request):
    skip_without(SERVERS[request.param].program(), SERVERS[request.param].title)
    if request.param == "mysql" and not Mysql.is_mariadb():
        pytest.skip("the replica is set up with MariaDB's statements")
    with PAIRS[request.param]() as started:
        yield started


def test_a_node_follows_switchovers_there_and_back(pair, stack, start_nodes, tmp_path):
    (node,) = start_nodes(pair.new_database())
    define(node.client, ["native"], tick={"every": "200ms", "grace": "1m", "overlap": "allow"})
    record = start_executors(stack, tmp_path, ["native"], node.url)
    await_success(node.client, record, "native", "tick")

    pair.switch_over()
    await_success(node.client, record, "native", "tick")
    define(node.client, ["native"], newer={})
    assert all(node.client.job("native", "newer") for _ in range(20))  # which the old primary never hears of

    pair.demote()
    wait_for(lambda: urllib3.request("GET", f"{node.url}/readyz", retries=False).status == 503)
    with pytest.raises(Unavailable):
        node.client.job("native", "newer")
    assert "is read-only" in node.log()
    pair.promote()
    wait_for(node.is_ready)
    await_success(node.client, record, "native", "tick")

    stored = sql(pair.primary.url("test0"), "SELECT id FROM tw_runs")
    assert {start.run for start in record.read().starts} <= {row.id for row in stored}
    first, last = record.starts[0].due, record.starts[-1].due
    wait_for(lambda: set(range(first, last, 200)) <= {start.due for start in record.read().starts})
    assert set(Counter(start.due for start in record.starts).values()) == {1}
