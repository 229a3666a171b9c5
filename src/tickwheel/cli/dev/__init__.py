"""`tickwheel dev`: a local server, and the user's executor in a process that is started again at each save."""

from typing import Annotated

import typer

from tickwheel.executor.command import ABOUT_ALLOW, ABOUT_DJANGO

Django = Annotated[str | None, typer.Option(metavar="SETTINGS", envvar="TICKWHEEL_DJANGO", help=ABOUT_DJANGO)]
Python = Annotated[
    str | None,
    typer.Option(
        metavar="PATH",
        envvar="TICKWHEEL_PYTHON",
        help="Your application's interpreter or virtual environment. Default: the active one, or ./.venv.",
    ),
]


def dev(
    target: Annotated[str, typer.Argument(metavar="MODULE:ATTRIBUTE", show_default=False)],
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="Default: the last one or 8080, or a free one if that is taken."),
    ] = None,
    every: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Fire the handlers that declare no job this often.")
    ] = None,
    allow: Annotated[list[str] | None, typer.Option(metavar="WHAT", help=f"{ABOUT_ALLOW} [TICKWHEEL_ALLOW]")] = None,
    django: Django = None,
    python: Python = None,
    no_reload: Annotated[bool, typer.Option("--no-reload", help="Do not restart when a file is saved.")] = False,
    temporary: Annotated[bool, typer.Option("--temporary", help="Keep nothing, and leave ./.tickwheel alone.")] = False,
) -> None:
    """Run your Executor with a local server, print its runs, and reload it when you save."""
    from tickwheel.cli.dev.interpreter import application_python
    from tickwheel.cli.dev.session import Wishes, develop

    wishes = Wishes(target, application_python(python), every, allow or None, django, reload=not no_reload)
    develop(wishes, port, temporary=temporary)
