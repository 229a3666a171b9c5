"""`tickwheel demo`."""

import signal
import time
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Annotated

import typer

from tickwheel.cli.options import POLL_SECONDS
from tickwheel.cli.output import instant, note, say
from tickwheel.cli.runs import detail
from tickwheel.errors import Unavailable

if TYPE_CHECKING:
    from tickwheel.cli.local import Child, LocalServer

EXECUTORS = 2
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_WELCOME = """\
Tickwheel is running at {url} with {executors} executors and {jobs} sample jobs.

  Console:   {url}/
  User:      admin
  Password:  {password}

The day of history that it shows is made up; the runs from now on are real.

Try these in another terminal:

  export TICKWHEEL_SERVER={url} TICKWHEEL_TOKEN={token}
  {program} jobs list
  {program} jobs trigger demo/hello --params you --wait
  {program} timers list demo/cancel-order
  {program} jobs pause demo/heartbeat
  {program} runs list --state failed
  {program} export

Ctrl-C stops everything, and nothing is kept. Runs appear here as they finish:
"""


def demo(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: 8080, or a free port if that is taken.")
    ] = None,
) -> None:
    """Try Tickwheel: a server, two executors and sample jobs."""
    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        _watch(*_start(stack, port))


def _interrupt(number: int, frame: object) -> None:
    for each in _STOP_SIGNALS:  # a second one must not cut the cleaning up short
        signal.signal(each, signal.SIG_IGN)
    raise KeyboardInterrupt


def _start(stack: ExitStack, port: int | None) -> tuple["LocalServer", list["Child"]]:
    import asyncio
    import secrets
    import tempfile

    from pydantic import TypeAdapter

    from tickwheel.cli import demo_app, demo_history
    from tickwheel.cli.local import START_SECONDS, child_command, local_server
    from tickwheel.model.documents import DOCUMENT, validate
    from tickwheel.model.users import UserBody

    note("Starting a server and its executors...")
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tickwheel-demo-"))
    db_url = f"sqlite:///{folder}/demo.db"
    asyncio.run(demo_history.make_room(db_url))
    server = stack.enter_context(local_server(db_url, port, TICKWHEEL_CLUSTER_NAME="Demo"))
    client, app = server.client, demo_app.APP
    client.apply(validate(DOCUMENT, {"apps": demo_app.APPS, "calendars": demo_app.CALENDARS}))
    settings = {"TICKWHEEL_SERVER": server.url, "TICKWHEEL_TOKEN": client.new_token(app)}
    command = ["executor", f"{demo_app.__name__}:executor"]
    children = [server.child, *(stack.enter_context(child_command(command, settings)) for _ in range(EXECUTORS))]

    deadline = time.monotonic() + START_SECONDS
    while sum(executor.online for executor in client.executors(app)) < EXECUTORS:
        if time.monotonic() > deadline:
            raise Unavailable(f"the executors had not connected after {START_SECONDS} s")
        _pause(children)
    client.apply(validate(DOCUMENT, {"jobs": [{"app": app, **job} for job in demo_app.JOBS]}))
    client.hold(demo_app.HELD_APP)
    client.apply(validate(DOCUMENT, {"jobs": [{"app": app, **job} for job in demo_app.EDITED]}))
    asyncio.run(demo_history.make_up(db_url, client.cluster().zone))
    for name, user in demo_app.USERS.items():
        client.put_user(name, validate(TypeAdapter(UserBody), {"password": secrets.token_hex(16), **user}))
    for name in demo_app.TRIGGERED:
        client.trigger(app, name)
    client.trigger_many(app, demo_app.TASK, demo_app.TIMERS)
    jobs = len(demo_app.JOBS)
    say(
        _WELCOME.format(
            url=server.url,
            token=server.token,
            password=server.password,
            executors=EXECUTORS,
            jobs=jobs,
            program=_program(),
        )
    )
    return server, children


def _program() -> str:
    """How to call this program from another terminal, which may not have its virtual environment active."""
    import shlex
    import sys
    from pathlib import Path

    script = Path(sys.executable).with_name("tickwheel")
    return shlex.join([str(script)] if script.exists() else [sys.executable, "-m", "tickwheel"])


def _watch(server: "LocalServer", children: list["Child"]) -> None:
    from tickwheel.cli.demo_history import MOST_RUNS
    from tickwheel.model.runs import OPEN, State

    seen: set[int] = set()
    while True:
        runs = list(server.client.runs(state=set(State) - OPEN, limit=100))
        for run in reversed(runs):
            if run.id > MOST_RUNS and run.id not in seen:
                due = instant(run.due_at.astimezone().replace(microsecond=0))
                late = "" if run.lateness_ms is None else f"{run.lateness_ms} ms late"
                job = f"{run.app}/{run.job}"
                say(f"{due}  run {run.id:<5} {job:<24} {run.state:<9} {late:>11}  {run.executor or ''}  {detail(run)}")
        seen = {run.id for run in runs}
        _pause(children[:1])  # an executor that the user kills is part of the show


def _pause(children: list["Child"]) -> None:
    time.sleep(POLL_SECONDS)
    for child in children:
        child.check()
