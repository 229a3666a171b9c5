"""Arguments that several commands take, and the way to the server."""

from typing import TYPE_CHECKING, Annotated

import typer

from tickwheel.errors import Invalid

if TYPE_CHECKING:
    from tickwheel.client import Client

POLL_SECONDS = 0.25

Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
AppFilter = Annotated[str | None, typer.Option("--app", metavar="APP", help="Only this app.")]
JobName = Annotated[list[str], typer.Argument(metavar="APP/JOB", show_default=False)]


def group(about: str) -> typer.Typer:
    # Rich's help would double the start-up time, and its tracebacks can show local variables, tokens among them.
    return typer.Typer(
        help=about,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )


def connect() -> "Client":
    from tickwheel.client import Client

    return Client()


def split_job(words: list[str]) -> tuple[str, str]:
    """The app and the job, from `APP/JOB` or `APP JOB`."""
    match "/".join(words).split("/"):
        case [app, job] if app and job:
            return app, job
    raise Invalid(f"{' '.join(words)!r} does not name one job; write APP/JOB, as `tickwheel jobs list` shows it")
