"""Sentry and OpenTelemetry, with their real SDKs, a real server and worker processes."""

import asyncio
import json

from opentelemetry.sdk.trace import TracerProvider

from tests.support.waiting import wait_for
from tickwheel import Executor

CARD = "4242424242"


def lines(folder, kind):
    return [json.loads(line) for path in folder.glob(f"{kind}-*") for line in path.read_text().splitlines()]


def test_sentry_gets_each_failure_once_and_no_params(app, tmp_path):
    token = app.env["TICKWHEEL_TOKEN"]
    program = app.executor("observed:executor", "--processes", "1", f"--token={token}")
    died = app.ended(app.trigger("dies"))
    killed = app.trigger("waits")
    app.pids(killed)
    app.client.kill(killed)
    declined = app.trigger("in_worker", json.dumps({"number": int(CARD)}))
    others = [app.trigger("in_worker", json.dumps({CARD: CARD})), app.trigger("in_thread")]
    others += [app.trigger(job, CARD) for job in ("on_loop", "slow")]
    for run_id in (killed, declined, *others):
        app.ended(run_id)
    wait_for(lambda: [run.state for run in app.client.runs(app.name, "in_thread")] == ["failed"] * 2)
    assert program.stop() == 0

    def summary(event):
        error = event.get("exception", {}).get("values", [{}])[-1]
        tags = event["tags"]
        return tags["tickwheel.job"], tags["tickwheel.attempt"], error.get("value") or event["message"]

    events = lines(tmp_path, "events")
    assert sorted(map(summary, events)) == [
        ("dies", "1", f"dies failed: {died.message}"),
        ("in_thread", "2", "'gone'"),
        ("in_worker", "1", "bad params"),
        ("in_worker", "1", "declined"),
        ("on_loop", "1", "down"),
        ("slow", "1", "slow timed out: stopped at its timeout"),
    ]
    (event,) = [each for each in events if each["contexts"]["tickwheel"]["run_id"] == declined]
    assert (event["tags"]["hooked"], event["tags"]["tickwheel.app"]) == ("in_worker", app.name)
    spans = lines(tmp_path, "spans")
    assert CARD not in str([events, spans]) and token not in str([events, spans])
    assert {
        (span["name"], span["attributes"]["tickwheel.outcome"], span["status"]["status_code"]) for span in spans
    } == {
        ("in_thread", "retry", "UNSET"),
        ("in_thread", "failed", "ERROR"),
        ("in_worker", "failed", "ERROR"),
        ("on_loop", "failed", "ERROR"),
        ("slow", "stopped", "UNSET"),
        ("waits", "stopped", "UNSET"),
    }


def test_a_runs_span_follows_its_trigger_and_its_parent(app, tmp_path):
    program = app.executor("observed:executor", "--processes", "1")
    task = Executor(app.name, server=app.env["TICKWHEEL_SERVER"], token=app.env["TICKWHEEL_TOKEN"]).task("parent")(
        print
    )
    ways = {
        "trigger": lambda: task.trigger().id,
        "atrigger": lambda: asyncio.run(task.atrigger()).id,
        "trigger_many": lambda: task.trigger_many([None])[0].id,
        "atrigger_many": lambda: asyncio.run(task.atrigger_many([None]))[0].id,
        "client": lambda: app.trigger("parent"),
        "client's batch": lambda: app.client.trigger_many(app.name, "parent", [{}])[0],
        "timer": lambda: task.trigger(after="1ms").id,
    }
    asked = {}
    for way, trigger in ways.items():
        with TracerProvider().get_tracer("shop").start_as_current_span("request") as request:
            asked[way] = trigger(), f"0x{request.context.trace_id:032x}", f"0x{request.context.span_id:016x}"
    untraced = task.trigger().id
    wait_for(lambda: [run.state for run in app.client.runs(app.name, "child")] == ["succeeded"] * (len(ways) + 1))
    assert program.stop() == 0

    def links(span):
        return [link["context"]["span_id"] for link in span["links"]]

    spans = lines(tmp_path, "spans")
    by_run = {span["attributes"].get("tickwheel.run_id"): span for span in spans}
    assert (by_run[untraced]["parent_id"], links(by_run[untraced])) == (None, [])
    for way, (run_id, trace_id, request_id) in asked.items():
        span = by_run[run_id]
        assert links(span) == [request_id], way
        if way == "timer":
            assert span["parent_id"] is None and span["context"]["trace_id"] != trace_id
        else:
            assert (span["parent_id"], span["context"]["trace_id"]) == (request_id, trace_id), way
        own = span["context"]["span_id"]
        below = {each["name"]: links(each) for each in spans if each["parent_id"] == own}
        assert below == {"query": [], "child": [own]}, way


def test_neither_is_imported_unless_the_application_has(app, launch):
    code = f"""
import sys
from tickwheel import Executor
executor = Executor({app.name!r})
loaded = executor.task("loaded")(lambda: [name for name in sys.modules if name.startswith(("sentry", "opentel"))])
with executor:
    while not executor.connected:
        __import__("time").sleep(0.01)
    assert loaded.trigger().result() == []
    assert executor.handlers["loaded"].hooks == ()
"""
    assert launch("-c", code, **app.env).wait() == 0
