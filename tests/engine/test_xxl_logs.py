"""A failed run's log is copied from its XXL executor, and read from the copy."""

import asyncio

import pytest

from tests.support.waiting import until
from tickwheel.service.runs import xxl_logs
from tickwheel.store.runs import history


async def running(world, lines):
    """The executor gives two lines a call."""
    executor = await world.xxl(auto=False)

    def page(body):
        some = lines[body["fromLineNum"] - 1 :][:2]
        return {"toLineNum": body["fromLineNum"] - 1 + len(some), "logContent": "".join(some)}

    executor.log_page = page
    await world.job()
    return executor, await world.trigger()


async def is_copied(world, run_id):
    async with world.engine.db.read() as tx:
        return bool(await history.log_chunks(tx, (await history.run(tx, run_id)).run, offset=0, limit=1))


async def test_a_reader_goes_on_in_the_copy_where_it_was_on_the_executor(world):
    lines = ["one\n", "二\r\u2028\x00\n"]
    executor, run_id = await running(world, lines)
    offset = (await world.call("GET", f"runs/{run_id}/log"))["next_offset"]
    lines += ["three\n", "\n", "five"]
    await executor.callback(run_id, 500)
    await until(lambda: is_copied(world, run_id))
    await executor.stop()
    for at, text in ((offset, "three\n\nfive\n"), (0, "one\n二\r\u2028\ufffd\nthree\n\nfive\n"), (5, "")):
        page = await world.call("GET", f"runs/{run_id}/log", offset=at)
        assert page == {"text": text, "next_offset": 5, "finished": True}


@pytest.mark.parametrize(
    ("lines", "offset", "text"),
    [
        ("abcdefgh", 0, f"a\nb\n{xxl_logs.GAP}g\nh\n"),
        ("abcdefgh", 4, f"{xxl_logs.GAP}g\nh\n"),
        ("abcdefgh", 7, "h\n"),
        (["0123456789"], 0, f"0123\n{xxl_logs.GAP}789\n"),
    ],
)
async def test_a_long_log_keeps_both_ends(sqlite_world, monkeypatch, lines, offset, text):
    monkeypatch.setattr(xxl_logs, "LOG_HEAD_CHARS", 4)
    monkeypatch.setattr(xxl_logs, "LOG_TAIL_CHARS", 4)
    executor, run_id = await running(sqlite_world, [f"{line}\n" for line in lines])
    await executor.callback(run_id, 502)
    await until(lambda: is_copied(sqlite_world, run_id))
    assert (await sqlite_world.call("GET", f"runs/{run_id}/log", offset=offset))["text"] == text


async def test_a_slow_log_holds_up_no_run_a_failed_copy_is_tried_again_and_a_success_is_not_copied(
    sqlite_world, monkeypatch
):
    monkeypatch.setattr(xxl_logs, "RETRY_SECONDS", (0.01,))
    world, asked, go_on = sqlite_world, asyncio.Event(), asyncio.Event()
    executor, failed = await running(world, ["why\n"])

    async def stall_and_refuse(request):
        asked.set()
        await go_on.wait()
        del executor.answers["log"]
        return {"code": 500}

    executor.answers["log"] = stall_and_refuse
    await executor.callback(failed, 500)
    await asked.wait()
    succeeded = await world.trigger()
    await executor.callback(succeeded)
    assert await world.outcome(succeeded) == ("succeeded", None)
    go_on.set()
    await until(lambda: is_copied(world, failed))
    assert {body["logId"] for body in executor.called("log")} == {failed}


async def test_an_endless_log_is_given_up(sqlite_world, monkeypatch, caplog):
    monkeypatch.setattr(xxl_logs, "RETRY_SECONDS", ())
    monkeypatch.setattr(xxl_logs, "COPY_CALLS", 3)
    executor, run_id = await running(sqlite_world, ["again\n"] * 100)
    await executor.callback(run_id, 500)
    await until(lambda: "log_not_copied" in caplog.text)
    assert len(executor.called("log")) == 3
    assert (await sqlite_world.call("GET", f"runs/{run_id}/log", offset=99))["text"] == "again\n"
