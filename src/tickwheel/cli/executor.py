"""`tickwheel executor` and `tickwheel dev`."""

import os
import signal
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Annotated

import typer

from tickwheel.cli.output import say
from tickwheel.executor import command
from tickwheel.executor.settings import read_settings

if TYPE_CHECKING:
    from tickwheel.cli.local import LocalServer

Django = Annotated[str | None, typer.Option(metavar="SETTINGS", envvar="TICKWHEEL_DJANGO", help=command.ABOUT_DJANGO)]
Allow = Annotated[list[str] | None, typer.Option(metavar="WHAT", help=f"{command.ABOUT_ALLOW} [TICKWHEEL_ALLOW]")]


def add_executor_command(app: typer.Typer) -> None:
    """The command has a parser of its own, which gets every word, `--help` too."""
    leave_the_words = {"allow_extra_args": True, "ignore_unknown_options": True}

    @app.command(help=command.ABOUT, context_settings=leave_the_words, add_help_option=False)
    def executor(context: typer.Context) -> None:
        command.main(context.args)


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
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tickwheel-dev-"))
        server = stack.enter_context(local_server(f"sqlite:///{folder}/dev.db", port, admin_token))
        os.environ["TICKWHEEL_SERVER"] = server.url
        instance = command.load(target, django)
        declared = {job["handler"] for job in instance.jobs}
        undeclared = {_job_name(name): name for name in instance.handlers if name not in declared}
        jobs = [{"app": instance.app, "name": job, "handler": name, "every": every} for job, name in undeclared.items()]
        server.client.apply(validate(DOCUMENT, {"apps": [{"name": instance.app, "token": token}], "jobs": jobs}))
        _greet(
            server, instance.app, [*undeclared, *declared], "$TICKWHEEL_ADMIN_TOKEN" if admin_token else server.token
        )
        flags = {"server": server.url, "token": token, "allow": allow or None, "django": bool(django) or None}
        settings = read_settings({"drain_timeout": 3}, instance.options, flags, {"import_as": target})
        command.serve(instance, settings, echo=lambda text: say(text, end=""), watch=server.child.check)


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
