from concurrent.futures import ThreadPoolExecutor

from tests.cluster.steps import await_success, define, start_executors
from tests.support.waiting import wait_for


def test_triggers_cancels_and_results_go_through_any_node(shared_url, start_nodes, stack, tmp_path):
    nodes = start_nodes(shared_url, shared_url)
    clients = [node.client for node in nodes]
    define(clients[0], ["native1"], timer={"overlap": "allow"}, beat={"every": "200ms"})
    record = start_executors(stack, tmp_path, ["native1"], *(node.url for node in nodes))
    await_success(clients[0], record, "native1", "beat")

    def set_and_race(number):
        one, other = clients[number % 2], clients[1 - number % 2]
        asked = {"after": f"{number}ms", "timer": f"t{number}", "idempotency_key": f"k{number}"}
        (run,) = one.trigger("native1", "timer", "native1/timer", **asked)
        assert other.trigger("native1", "timer", "native1/timer", **asked)[0].id == run.id
        is_cancelled = number % 3 and one.cancel("native1", "timer", f"t{number}")
        assert other.result(run.id, wait_seconds=50).counts == {"skipped" if is_cancelled else "succeeded": 1}
        return None if is_cancelled else run.id

    with ThreadPoolExecutor(8) as pool:
        expected = sorted(filter(None, pool.map(set_and_race, range(0, 300, 7))))
    for client in clients:  # as much as one request may have, and all of it needs escaping
        ids = client.trigger_many("native1", "timer", [{"params": '"' * 400, "after": "1h"}] * 9500)
        assert len(set(ids)) == 9500

    def started():
        return sorted(start.run for start in record.read().starts if start.job == "native1/timer")

    wait_for(lambda: len(started()) >= len(expected))
    assert started() == expected
