import asyncio
import functools
import logging
import subprocess
import sys
from dataclasses import dataclass
from datetime import timedelta
from zoneinfo import ZoneInfo

import pydantic
import pytest

from tests.support.waiting import wait_for
from tickwheel import Executor, Run, testing
from tickwheel.errors import Invalid
from tickwheel.executor.allowance import read_allowance
from tickwheel.executor.settings import read_settings


@dataclass
class Batch:
    region: str
    dry_run: bool = False


class Order(pydantic.BaseModel):
    batches: list[Batch] = []
    limit: int = pydantic.Field(10, gt=0)


def by_dataclass(run: "OnlyForTheTypeChecker", batch: "Batch"):  # noqa: F821
    return batch.region


async def by_model(run: Run, order: Order):
    return order.limit


def test_importing_tickwheel_loads_nothing_heavy():
    code = "import sys, tickwheel; tickwheel.Executor('a').job(every='1s'); print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not modules & {"pydantic", "aiohttp", "websockets", "sqlalchemy", "typer", "asyncio", "tickwheel.server"}


def test_a_handler_is_called_with_no_server():
    def handler(run):
        run.log.info("shard %d of %d", run.shard_index, run.shard_total)
        logging.getLogger("library").warning("careful")
        run.progress(0.5)
        run.progress(3, 3)
        return run.params

    result = testing.call(handler, "text", shard_index=1, shard_total=2)
    assert (result.succeeded, result.message, result.progress) == (True, "text", [0.5, 1])
    assert "shard 1 of 2" in result.log and "careful" in result.log


async def test_an_async_handler_is_called_on_the_tests_loop():
    assert (await testing.call_async(by_model, {"limit": 3})).message == "3"


@pytest.mark.parametrize(
    ("handler", "params", "succeeded", "words"),
    [
        (by_dataclass, Batch("cn"), True, "cn"),
        (by_dataclass, '\ufeff {"region": "cn"}\r\n', True, "cn"),
        (by_dataclass, "", False, "region: this field is required"),
        (by_dataclass, {"region": "cn", "dryrun": True}, False, "dryrun: unknown field; did you mean 'dry_run'?"),
        (by_dataclass, "region=cn", False, "Invalid JSON"),
        (by_model, "", True, "10"),
        (by_model, {"limit": 0}, False, "limit: "),
        (by_model, {"batches": [{"region": 5}]}, False, "batches[0].region: "),
        (lambda run: sys.exit(2), "", False, "SystemExit: 2"),
        (lambda run: run.progress(50), "", False, "progress(done, total)"),
        (lambda run: asyncio.sleep(0, "awaited"), "", True, "awaited"),
        (functools.partial(by_model), "", True, "10"),
    ],
)
def test_params_and_endings(handler, params, succeeded, words):
    result = testing.call(handler, params)
    assert result.succeeded == succeeded and words in result.message


def test_a_job_is_declared_as_plain_json():
    executor = Executor("app")
    fields = {"every": timedelta(minutes=90), "zone": ZoneInfo("Asia/Shanghai"), "tags": {"b", "a"}}
    assert executor.job(**fields, params=Batch("cn"))(by_dataclass)(None, Batch("de")) == "de"
    assert executor.jobs == [
        {
            "name": "by_dataclass",
            "handler": "by_dataclass",
            "every": "1h30m",
            "zone": "Asia/Shanghai",
            "tags": ["a", "b"],
            "params": '{"region":"cn","dry_run":false}',
        }
    ]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: Executor("app", concurency=1), "concurency"),
        (lambda: [each.handler(by_model) for each in [Executor("app")] * 2], "two handlers"),
        (lambda: Executor("app").handler("command")(by_model), "built-in"),
        (lambda: Executor("app").handler(lambda run: (yield)), "generator"),
        (lambda: Executor("app").handler(concurrency=0)(by_model), "concurrency"),
        (lambda: testing.call(lambda run, untyped: None), "annotated"),
        (lambda: read_settings({"server": "localhost:8080"}), "server: "),
        (lambda: read_settings({"server": "http://host:port"}), "server: "),
        (lambda: read_settings({"drain_timeout": "soon"}), "drain_timeout: "),
        (lambda: read_settings({"processes": 0}), "processes: "),
        (lambda: read_allowance(["http"]), "names no host"),
        (lambda: read_allowance(["ruby"]), "not known"),
        (lambda: Executor("app", token="t").start(), "nothing to offer"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(Invalid, match=words):
        mistake()


def test_a_flag_beats_the_code_which_beats_a_variable(monkeypatch):
    for name in ("THREADS", "PROCESSES", "CONCURRENCY"):
        monkeypatch.setenv(f"TICKWHEEL_{name}", "1")
    settings = read_settings({"processes": 2, "concurrency": 2}, {"concurrency": 3, "processes": None})
    assert (settings.threads, settings.processes, settings.concurrency, settings.drain_timeout) == (1, 2, 3, 25)


def test_a_listed_host_covers_no_look_alike():
    covers = read_allowance(["http:API.example.com", "http:*.example.org:443", "http:[::1]"]).covers
    assert covers("api.example.com", 80) and covers("a.b.example.org", 443) and covers("::1", 80)
    for host in ("api.example.com.example.net", "xapi.example.com", "example.org", "xexample.org"):
        assert not covers(host, 443)
    assert not covers("a.example.org", 80)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nowhere:executor"], "no module 'nowhere'"),
        (["sample:worker"], "did you mean sample:executor?"),
        (["sample:executor"], "TICKWHEEL_TOKEN"),
        ([], "--app and --allow"),
    ],
)
def test_the_command_names_what_is_missing(launch, arguments, words):
    program = launch("-m", "tickwheel", "executor", *arguments)
    assert program.wait() == 1
    assert words in program.output and "Traceback" not in program.output


async def test_embedded_async_handlers_and_hooks_share_the_programs_loop(app):
    executor = Executor(app.name, server=app.env["TICKWHEEL_SERVER"], token=app.env["TICKWHEEL_TOKEN"])
    loops = []

    @executor.handler
    @executor.on_startup
    @executor.on_shutdown
    async def note_loop():
        loops.append(asyncio.get_running_loop())

    async with executor:
        await asyncio.to_thread(wait_for, lambda: executor.connected)
        assert (await asyncio.to_thread(app.run, "note_loop")).state == "succeeded"
    assert loops == [asyncio.get_running_loop()] * 3
    assert not executor.connected


EMBEDDED = """
import os, time
from tickwheel import Executor

executor = Executor(os.environ["APP"], import_as="embedded:executor")
executor.handler("pid")(os.getpid)
if __name__ == "__main__" or os.environ.get("UNGUARDED"):
    with executor:
        time.sleep(600)
"""


def test_an_embedded_executor_can_use_workers_but_never_starts_inside_one(app, launch, tmp_path):
    (tmp_path / "embedded.py").write_text(EMBEDDED)
    program = launch("embedded.py", cwd=tmp_path, **app.env)
    assert int(app.run("pid").message) in program.family()
    unguarded = launch("embedded.py", cwd=tmp_path, UNGUARDED="1", **app.env)
    assert unguarded.wait() == 1 and "importing the module starts an executor" in unguarded.output
