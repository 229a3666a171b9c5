"""The ways in which a run comes about, and what it leaves behind."""

import statistics
import sys
import time
from datetime import UTC, datetime

from bench.accounting import Jobs
from bench.interfaces.chatty import LINE_CHARS
from bench.interfaces.light import Crowd, Seen, connected
from bench.interfaces.rig import Rig, median_ms, show
from bench.meter import sleep_until
from tests.support.databases import sql
from tests.support.waiting import wait_for
from tickwheel.model.jobs import Route

TRIGGERS = 40


def by_hand(rig: Rig) -> None:
    """`tickwheel --help`, and a trigger until it reaches its handler."""
    show("tickwheel --help", median_ms(lambda: rig.command("--help"), 5), "ms", 200)
    rig.load(Jobs("hand", 0))
    rig.apply(jobs=[{"app": "hand", "name": f"j{n}", "handler": "noop"} for n in range(TRIGGERS)])
    asked_ns = []
    for number in range(TRIGGERS):
        time.sleep(0.03)
        asked_ns.append(time.time_ns())
        rig.client.trigger("hand", f"j{number}", str(number))
    arrivals = rig.receivers["hand"].arrivals
    wait_for(lambda: len(arrivals) == TRIGGERS, "the triggered runs")
    taken = [(arrival.at_ns - asked_ns[arrival.key]) / 1e6 for arrival in arrivals]
    show("a trigger until its handler, median", statistics.median(taken), "ms", 20, f"worst {max(taken):.1f} ms")
    show("tickwheel jobs list", median_ms(lambda: rig.command("jobs", "list")), "ms")


def _due_together(rig: Rig, app: str, groups: list[list[dict]]) -> int:
    """Each group is due a second after the one before. Returns the first one's due time."""
    first = int(time.time() + 3 + sum(map(len, groups)) / 4000)
    jobs = [
        {"app": app, "name": f"j{turn}-{n}", "handler": "noop", **job}
        | {"at": datetime.fromtimestamp(first + turn, UTC).isoformat()}
        for turn, group in enumerate(groups)
        for n, job in enumerate(group)
    ]
    rig.apply(jobs=jobs)
    assert time.time() < first, "the jobs were due before they were all stored"
    return first


def _show_last(what: str, seen: list[Seen]) -> None:
    late = [each.late_ms for each in seen]
    spread = f"median {statistics.median(late):.1f} ms, on {len({each.executor for each in seen}):,} executors"
    show(f"{what}: the last of {len(seen):,} runs", max(late), "ms", None, spread)


def _until_recorded(rig: Rig, crowd: Crowd, runs: int) -> None:
    query = "SELECT count(*) FROM tw_runs WHERE state = 'succeeded'"
    crowd.wait(lambda: sql(rig.server.db_url, query)[0][0] >= runs, "the results to be stored")


def routes(rig: Rig) -> None:
    """For each route, 1,000 jobs due together on 200 executors."""
    jobs, kinds = rig.sized(1000), [route for route in Route if route is not Route.BROADCAST]
    with connected(rig, ["routed"] * rig.sized(200)) as crowd:
        _due_together(rig, "routed", [[{"route": route, "params": route}] * jobs for route in kinds])
        with rig.timed("all routes, one a second"):
            seen = crowd.take(jobs * len(kinds))
        for route in kinds:
            _show_last(route, [each for each in seen if each.order.params == route])


def broadcast(rig: Rig) -> None:
    """One fire to 500 executors."""
    count = rig.sized(500)
    with connected(rig, ["wide"] * count) as crowd:
        _due_together(rig, "wide", [[{"route": "broadcast"}]])
        seen = crowd.take(count)
        assert len({each.executor for each in seen}) == len({each.order.shard_index for each in seen}) == count
        _show_last("on schedule", seen)
        with rig.timed("by hand, until every result is stored"):
            rig.client.trigger("wide", "j0-0")
            _show_last("by hand", crowd.take(count))
            _until_recorded(rig, crowd, 2 * count)
        rig.answers(f"/api/v1/runs/{seen[0].order.run}/fire")


def workflow(rig: Rig) -> None:
    """1,000 steps: in a chain, and side by side between a root and a join."""
    steps = max(rig.sized(1000), 3)
    shapes = {
        "chain": [[n - 1] for n in range(1, steps)],
        "fan": [*([0] for _ in range(steps - 2)), range(1, steps - 1)],
    }
    with connected(rig, ["flow"]) as crowd:
        for shape, parents in shapes.items():
            jobs = [
                {"app": "flow", "name": f"{shape}{n}", "handler": "noop", "depends_on": [f"{shape}{p}" for p in each]}
                for n, each in enumerate([[], *parents])
            ]
            with rig.timed(f"applying a {shape} of {steps:,} steps"):
                rig.apply(jobs=jobs)
            with rig.timed(f"running the {shape}"):
                [root] = rig.client.trigger("flow", f"{shape}0")
                assert crowd.take(steps)[-1].order.job == jobs[-1]["name"]
            rig.answers(f"/api/v1/apps/flow/jobs/{shape}0/workflow", f"/api/v1/runs/{root.id}/workflow")


def log(rig: Rig) -> None:
    """A run that prints 100 MB, beside busy jobs."""
    lines = rig.sized(100_000_000) // LINE_CHARS
    rig.add_app("chatty", "")
    rig.apply(jobs=[{"app": "chatty", "name": "chat", "handler": "chat", "params": str(lines)}])
    rig.spawn(
        "receiver",
        [sys.executable, "-m", "tickwheel", "executor", "bench.interfaces.chatty:executor"],
        lambda: any(rig.client.executors("chatty")),
        TICKWHEEL_SERVER=rig.admin,
        TICKWHEEL_TOKEN=f"{rig.token}-chatty",
    )
    rig.start_busy_jobs()
    first = int(time.time())
    with rig.timed(f"a run that prints {lines * LINE_CHARS / 1e6:.0f} MB"):
        [run] = rig.client.trigger("chatty", "chat")
        wait_for(lambda: time.sleep(0.1) or rig.client.run(run.id).finished_at, "the run to end", 300)
    rig.lateness("meanwhile", range(first, int(time.time()) + 1))
    rig.answers(f"/api/v1/runs/{run.id}/log")
    with rig.timed("tickwheel runs log"):
        text = rig.command("runs", "log", str(run.id))
    assert f"line {lines - 1} ".encode() in text, "the log's last line is missing"
    show("kept of the log", len(text) / 1e6, "MB")


def retries(rig: Rig) -> None:
    """10,000 runs that are due in one second, all fail, and are retried a second later."""
    count = rig.sized(10_000)
    with connected(rig, ["shaky"] * 4) as crowd:
        due = _due_together(rig, "shaky", [[{"params": "fail", "retries": 1, "retry_delay": "1s"}] * count])
        sleep_until(due)
        with rig.timed("until every retry's result is stored"):
            seen = crowd.take(2 * count)
            _until_recorded(rig, crowd, count)
        for attempt in (1, 2):
            _show_last(f"attempt {attempt}", [each for each in seen if each.order.attempt == attempt])
