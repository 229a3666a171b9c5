"""What led to a run reaches its executor."""

from tickwheel.wire import Trace

JOB = "apps/shop/jobs/job"


def span(number):
    return f"00-{number:032x}-{number:016x}-01"


async def test_the_spans_of_a_request_and_of_a_parent_outlast_timers_retries_and_crashes(world):
    await world.job(overlap="allow", retries=1, retry_delay="2s")
    await world.job("child", depends_on=["job"], overlap="allow")
    executor = await world.native(auto=False)
    await world.act("trigger", body={"params": "now"}, headers={"traceparent": span(1)})
    await world.act("trigger", body={"params": "plain"}, headers={"traceparent": "00-not-a-span"})
    batch = [{"params": "later", "after": "3s"}, {"params": "own", "traceparent": span(3)}]
    answers = [
        await world.act("triggers", body={"triggers": batch}, headers={"traceparent": each, "Idempotency-Key": "k"})
        for each in (span(2), span(9))
    ]
    assert answers[0] == answers[1]
    await world.call("POST", f"{JOB}/trigger", {"traceparent": span(0)}, expect=422)
    now, plain, own = executor.got
    assert [order.trace for order in executor.got] == [Trace([span(1)]), None, Trace([span(3)])]
    await executor.finish(now.run, "failed", span=span(4))

    await world.restart(1, executor)
    await world.go(4)
    retry, later = executor.got[3:]
    assert (retry.attempt, retry.trace, later.trace) == (2, Trace([span(1)]), Trace([span(2)], delayed=True))
    await executor.finish(retry.run, span=span(5))
    await executor.finish(plain.run, span="x" * 100)
    await executor.finish(own.run)
    assert [(order.job, order.trace) for order in executor.got[5:]] == [
        ("child", Trace([span(5)])), ("child", None), ("child", None)
    ]  # fmt: skip
