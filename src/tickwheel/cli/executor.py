"""`tickwheel executor` and `tickwheel dev`."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tickwheel.cli.output import harmless, note, say
from tickwheel.errors import Invalid, Unavailable
from tickwheel.executor import Executor
from tickwheel.executor.loading import load_executor, set_up_django
from tickwheel.executor.settings import Settings, read_settings

if TYPE_CHECKING:
    from tickwheel.cli.local import LocalServer

ALIVE_SECONDS = 15
EXIT_SECONDS = 3


def _setting(variable: str, about: str, metavar: str) -> Any:
    """The variable is read with the other settings and not by Typer, so that it ranks below the code."""
    return typer.Option(help=f"{about} [TICKWHEEL_{variable}]", metavar=metavar, show_default=False)


Django = Annotated[
    str | None,
    typer.Option(
        metavar="SETTINGS",
        envvar="TICKWHEEL_DJANGO",
        help="Set Django up with this settings module, and close stale connections around each run.",
    ),
]
Allow = Annotated[
    list[str] | None,
    _setting(
        "ALLOW", "command, http:HOST, script, or one of shell, python, node, php, powershell. Repeatable.", "WHAT"
    ),
]


def executor(
    target: Annotated[str | None, typer.Argument(metavar="[MODULE:ATTRIBUTE]", show_default=False)] = None,
    app: Annotated[str | None, _setting("APP", "The app, when there is no module.", "APP")] = None,
    allow: Allow = None,
    server: Annotated[str | None, _setting("SERVER", "One URL, or several with commas.", "URL")] = None,
    token: Annotated[str | None, _setting("TOKEN", "The app's token. Prefer the variable.", "TEXT")] = None,
    name: Annotated[str | None, _setting("NAME", "Default: the host's name.", "TEXT")] = None,
    concurrency: Annotated[int | None, _setting("CONCURRENCY", "Runs at once, in all. Default: 4096.", "N")] = None,
    processes: Annotated[int | None, _setting("PROCESSES", "Runs at once in processes. Default: 64.", "N")] = None,
    threads: Annotated[int | None, _setting("THREADS", "Runs at once in threads. Default: 256.", "N")] = None,
    isolation: Annotated[
        str | None, _setting("ISOLATION", "Where plain handlers run. Default: process.", "process|thread")
    ] = None,
    drain_timeout: Annotated[
        str | None, _setting("DRAIN_TIMEOUT", "How long runs may go on after SIGTERM. Default: 25s.", "DURATION")
    ] = None,
    stop_grace: Annotated[
        str | None, _setting("STOP_GRACE", "From run.cancelled until the process is ended. Default: 2s.", "DURATION")
    ] = None,
    worker_idle: Annotated[
        str | None, _setting("WORKER_IDLE", "Retire a worker that is idle for so long. Default: 5m.", "DURATION")
    ] = None,
    worker_memory_mb: Annotated[int | None, _setting("WORKER_MEMORY_MB", "Limit each worker's memory.", "MB")] = None,
    liveness_file: Annotated[str | None, _setting("LIVENESS_FILE", "Touch this file every second.", "PATH")] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Run nothing; fail unless the liveness file is fresh.")
    ] = False,
    django: Django = None,
) -> None:
    """Run an Executor, importing it from the current folder."""
    if check:
        return _check(read_settings({"liveness_file": liveness_file}).liveness_file)
    if target is not None:
        instance = _load(target, django)
        if app not in (None, instance.app):
            raise Invalid(f"--app is {app!r}, but {target} is an executor of {instance.app!r}; leave --app out")
    elif app := app or os.environ.get("TICKWHEEL_APP"):
        instance = Executor(app)
    else:
        raise Invalid("name an executor, as in `tickwheel executor jobs:executor`, or give --app and --allow")
    flags = {
        "allow": allow or None,
        "server": server,
        "token": token,
        "name": name,
        "concurrency": concurrency,
        "processes": processes,
        "threads": threads,
        "isolation": isolation,
        "drain_timeout": drain_timeout,
        "stop_grace": stop_grace,
        "worker_idle": worker_idle,
        "worker_memory_mb": worker_memory_mb,
        "liveness_file": liveness_file,
        "django": bool(django) or None,
        "import_as": target,
    }
    try:
        return _serve(instance, read_settings(instance.options, flags))
    finally:
        _exit_soon()


def dev(
    target: Annotated[str, typer.Argument(metavar="MODULE:ATTRIBUTE", show_default=False)],
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: 8080, or a free port if that is taken.")
    ] = None,
    every: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Fire the handlers that declare no job this often.")
    ] = None,
    allow: Allow = None,
    django: Django = None,
) -> None:
    """Run your Executor with a throwaway server, and print its runs."""
    import secrets
    import tempfile

    from tickwheel.cli.local import local_server
    from tickwheel.model.documents import DOCUMENT, validate

    # In the environment too, so that a Client in the user's code reaches this server and not a real one.
    token = os.environ["TICKWHEEL_TOKEN"] = secrets.token_hex(20)
    admin_token = os.environ.get("TICKWHEEL_ADMIN_TOKEN")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        stack.callback(_exit_soon)
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tickwheel-dev-"))
        server = stack.enter_context(local_server(f"sqlite:///{folder}/dev.db", port, admin_token))
        os.environ["TICKWHEEL_SERVER"] = server.url
        instance = _load(target, django)
        declared = {job["handler"] for job in instance.jobs}
        undeclared = {_job_name(name): name for name in instance.handlers if name not in declared}
        jobs = [{"app": instance.app, "name": job, "handler": name, "every": every} for job, name in undeclared.items()]
        server.client.apply(validate(DOCUMENT, {"apps": [{"name": instance.app, "token": token}], "jobs": jobs}))
        _greet(
            server, instance.app, [*undeclared, *declared], "$TICKWHEEL_ADMIN_TOKEN" if admin_token else server.token
        )
        flags = {"server": server.url, "token": token, "allow": allow or None, "django": bool(django) or None}
        settings = read_settings({"drain_timeout": 3}, instance.options, flags, {"import_as": target})
        _serve(instance, settings, echo=lambda text: say(text, end=""), watch=server.child.check)


def _job_name(handler: str) -> str:
    import re

    return re.sub(r"^\W|[^\w.:@-]", "_", handler)[:128]


def _greet(server: "LocalServer", app: str, jobs: list[str], token: str) -> None:
    say(f"Tickwheel is running at {server.url}. Log in to its console as admin, with the password {server.password}")
    say("In another terminal:\n")
    say(f"  export TICKWHEEL_SERVER={server.url} TICKWHEEL_TOKEN={token}")
    for job in sorted(jobs)[:10]:
        say(f"  tickwheel jobs trigger {app}/{job} --wait")
    say("\nCtrl-C stops everything, and nothing is kept. Logs and results appear here:\n")


def _load(target: str, django: str | None) -> Executor:
    sys.path.insert(0, os.getcwd())
    if django:
        set_up_django(django)
    return load_executor(target)


def _check(path: str | None) -> None:
    if path is None:
        raise Invalid("--check needs the executor's --liveness-file, or TICKWHEEL_LIVENESS_FILE")
    try:
        age = time.time() - os.path.getmtime(path)
    except OSError as error:
        raise Unavailable(f"no executor is alive: {error}") from None
    if age > ALIVE_SECONDS:
        raise Unavailable(f"no executor is alive: {path} was last touched {age:.0f} s ago")


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # a closed terminal must not end the work
            print(harmless(self.format(record)), file=sys.stderr, flush=True)


def _serve(
    instance: Executor,
    settings: Settings,
    echo: Callable[[str], None] | None = None,
    watch: Callable[[], None] = lambda: None,
) -> None:
    from concurrent.futures import wait

    from tickwheel.executor.service import Service, log

    console = _Console()
    console.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.addHandler(console)
    log.setLevel(logging.INFO)
    log.propagate = False
    service = Service(instance, settings, give_up=True, echo=echo)

    def drain(number: int, frame: object) -> None:
        service.drain()
        # Only Ctrl-C hurries it: supervisors and wrappers often deliver one SIGTERM twice.
        signal.signal(signal.SIGINT, lambda *_: service.drain(0))

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, drain)
    sys.setswitchinterval(0.001)  # the link waits this long after each system call while a handler computes
    service.start()
    try:
        while not wait([service.ended], timeout=0.25).done:
            watch()
    finally:
        service.drain(0)
        service.ended.result()


def _exit_soon() -> None:
    """Python would wait for ever for a thread that a handler left behind."""

    def leave() -> None:
        note("a thread that a handler started is still running; leaving without it")
        os._exit(1)

    if sum(not thread.daemon for thread in threading.enumerate()) > 1:
        timer = threading.Timer(EXIT_SECONDS, leave)
        timer.daemon = True
        timer.start()
