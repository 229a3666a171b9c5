"""`tickwheel import`."""

import os
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer

from tickwheel.cli.options import Json, connect, group
from tickwheel.cli.output import note, one_line, print_json, say
from tickwheel.errors import Invalid, TickwheelError, TooLarge

if TYPE_CHECKING:
    from rich.progress import Progress

    from tickwheel.client import Client
    from tickwheel.importers.xxl_database import XxlDatabase
    from tickwheel.model.imports import Handover, Imported

PATH = "/import/xxl-job"
IMPORT_SECONDS = 900

commands = group("Bring jobs over from other schedulers.")

Apps = Annotated[list[str], typer.Argument(metavar="APP...", show_default=False)]


def _text(flag: str, metavar: str, about: str, **more: Any) -> Any:
    return typer.Option(flag, metavar=metavar, help=about, show_default=False, **more)


@commands.command("xxl-job")
def xxl_job(
    url: Annotated[
        str, typer.Argument(envvar="TICKWHEEL_XXL_DB", metavar="URL", help="mysql://USER:PASSWORD@HOST/xxl_job")
    ],
    zone: Annotated[str, _text("--zone", "ZONE", "The zone of the old admin's JVM, which its crons follow.")],
    xxl_token: Annotated[
        str | None, _text("--xxl-token", "TOKEN", "The admin's xxl.job.accessToken.", envvar="TICKWHEEL_XXL_TOKEN")
    ] = None,
    without_token: Annotated[bool, typer.Option("--without-token", help="The executors have no token.")] = False,
    db_zone: Annotated[str | None, _text("--db-zone", "ZONE", "Its JDBC serverTimezone, if not --zone.")] = None,
    apps: Annotated[list[str] | None, _text("--app", "APP", "Only this app; may be repeated.")] = None,
    history: Annotated[bool, typer.Option("--history", help="Bring the past runs too.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Report, and change nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Read an XXL-JOB database into the running server. The apps arrive held."""
    import asyncio

    from tickwheel.client import Client
    from tickwheel.importers.xxl_database import XxlDatabase
    from tickwheel.model.imports import Imported
    from tickwheel.schedule import load_zone

    if xxl_token and without_token:
        raise Invalid("give either --xxl-token or --without-token")
    given = {"zone": load_zone(zone).key, "xxl_token": xxl_token or None, "without_token": without_token}
    client, source = Client(timeout_seconds=IMPORT_SECONDS), XxlDatabase(url, load_zone(db_zone or zone))

    async def run(progress: "Progress") -> tuple[Imported, int, int]:
        try:
            bar = progress.add_task("Reading the old database", total=2)
            old = await source.definitions(apps or ())
            progress.update(bar, advance=1, description=f"{'Checking' if dry_run else 'Importing'} the jobs")
            try:
                body = old | given | {"apps": apps or []}
                done = client.request(Imported, "POST", PATH, {"dry_run": dry_run}, body)
            except TooLarge as error:
                raise TooLarge(f"{error}, by moving some apps at a time with --app") from None
            progress.update(bar, advance=1)
            if not history or dry_run:
                return done, 0, 0
            return done, *await _copy_history(client, source, done, old["last_run_id"], progress)
        finally:
            await source.close()

    with _progress() as progress:
        done, runs, orphans = asyncio.run(run(progress))
    if as_json:
        return print_json(done)
    _print_report(done)
    if history and not dry_run:
        say(f"{runs} past runs" + (f"; {orphans} more belong to jobs that did not come over" if orphans else ""))
    if done.apps and not dry_run:
        say("The apps are held. Next: tickwheel apps start APP --from INSTANT, then tickwheel import cut-over APP")
    return None


def _progress() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = (SpinnerColumn(), *Progress.get_default_columns()[:-1], TimeElapsedColumn())
    return Progress(*columns, console=console, disable=not console.is_terminal)


async def _copy_history(
    client: "Client", source: "XxlDatabase", done: "Imported", last: int, progress: "Progress"
) -> tuple[int, int]:
    """Returns how many runs were stored, and how many were not."""
    bar, first, after, read, stored = progress.add_task("Importing the history", total=None), None, 0, 0, 0
    while runs := await source.runs(done.group_ids, after=after, until=last):
        stored += client.request(int, "POST", f"{PATH}/history", body={"apps": done.apps, "runs": runs})
        first, after, read = first or runs[0].id, runs[-1].id, read + len(runs)
        progress.update(bar, total=last - first + 1, completed=after - first)
    progress.update(bar, total=1, completed=1)
    return stored, read - stored


def _print_report(done: "Imported") -> None:
    from tickwheel.model.imports import Outcome

    for finding in done.findings:
        say(f"{finding.outcome:<11} {one_line(finding.subject, 200)}: {one_line(finding.why, 1000)}")
    say(
        f"{len(done.apps)} apps, {done.users} users; jobs: {done.created} new, {done.updated} updated,"
        f" {done.unchanged} unchanged" + (" (dry run)" if done.dry_run else "")
    )
    if wrong := sum(finding.outcome is Outcome.WRONG_TIME for finding in done.findings):
        say(f"{wrong} of {done.times_checked} next due times DIFFER from the old admin's. Is --zone right?")
    else:
        say(f"{done.times_checked} next due times checked against the old admin's, and none differs")


def _handovers(apps: list[str]) -> list["Handover"]:
    from tickwheel.model.imports import Handover

    client = connect()
    return [client.request(Handover, "GET", f"{PATH}/apps/{quote(app, safe='', errors='replace')}") for app in apps]


@commands.command("cut-over")
def cut_over(apps: Apps) -> None:
    """Print SQL that makes the old admin stop at the instant from which `apps start` fires."""
    from tickwheel.importers import xxl_handover

    now = time.time_ns() // 1_000_000
    say("\n".join(line for app in _handovers(apps) for line in xxl_handover.cut_over(app, now)))


@commands.command("way-back")
def way_back(apps: Apps) -> None:
    """Print SQL that makes the old admin go on from the instant at which `apps hold` stops."""
    from tickwheel.importers import xxl_handover

    say("\n".join(line for app in _handovers(apps) for line in xxl_handover.way_back(app)))


@commands.command()
def changes(apps: Apps) -> None:
    """List what has been done to the apps' jobs since they were imported."""
    found = [change for app in _handovers(apps) for change in app.changes]
    say("\n".join(found) or "No job has changed since the import.")


@commands.command()
def crontab(
    file: Annotated[typer.FileBinaryRead, typer.Argument(metavar="FILE", help="A crontab, or - for stdin.")],
    app: Annotated[str, _text("--app", "APP", "The app whose executors will run the commands.")],
    zone: Annotated[str, _text("--zone", "ZONE", "The zone of the machine that ran them.")],
    system: Annotated[bool, typer.Option("--system", help="Each line names a user, as in /etc/crontab.")] = False,
) -> None:
    """Print a crontab as a jobs file of shell scripts."""
    from pydantic import TypeAdapter

    from tickwheel.cli.jobsfile import read_text
    from tickwheel.cli.yamltext import dump_yaml
    from tickwheel.importers.crontab import read_crontab
    from tickwheel.model.documents import validate
    from tickwheel.model.fields import Name
    from tickwheel.schedule import load_zone

    title = getattr(file, "name", "<stdin>")
    app = validate(TypeAdapter(dict[str, Name]), {"--app": app})["--app"]
    system = system or os.path.abspath(title).startswith(("/etc/crontab", "/etc/cron.d/"))
    found = read_crontab(read_text(file, title), title, app, load_zone(zone).key, system=system)
    for each in found.notes:
        note(each)
    print(dump_yaml(({} if _exists(app) else {"apps": [{"name": app}]}) | {"jobs": found.jobs}), end="")


def _exists(app: str) -> bool:
    """Listing an app that exists would put its settings back to their defaults."""
    with suppress(TickwheelError):
        return bool(os.environ.get("TICKWHEEL_TOKEN") and connect().app(app))
    return False
