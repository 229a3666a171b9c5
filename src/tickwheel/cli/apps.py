"""`tickwheel apps` and `tickwheel nodes`."""

from typing import Annotated

import typer

from tickwheel.cli.options import AppFilter, Json, connect, group
from tickwheel.cli.output import note, one_line, print_record, print_table, report
from tickwheel.errors import Conflict, NotFound

AppName = Annotated[str, typer.Argument(metavar="APP", show_default=False)]

commands = group("Apps, their tokens and their executors.")


@commands.command("list")
def list_apps(as_json: Json = False) -> None:
    """List the apps."""
    print_table(
        connect().apps(),
        {
            "APP": lambda app: app.name,
            "JOBS": lambda app: app.jobs,
            "EXECUTORS": lambda app: app.executors,
            "LEADER": lambda app: app.leader,
            "DESCRIPTION": lambda app: one_line(app.description),
        },
        as_json,
        "No apps yet. Make one with `tickwheel apps create` or `tickwheel apply`.",
    )


@commands.command()
def show(app: AppName, as_json: Json = False) -> None:
    """Show one app."""
    print_record(connect().app(app), as_json, first=("name",))


@commands.command()
def create(
    app: AppName,
    description: Annotated[str, typer.Option(help="What the app is for.")] = "",
    address: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="An XXL executor that does not register. May repeat.")
    ] = None,
    xxl_token_env: Annotated[
        str | None, typer.Option(metavar="VARIABLE", help="The variable that holds the XXL executors' token.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Create an app, and print the token for its executors."""
    from pydantic import TypeAdapter

    from tickwheel.cli.jobsfile import secret_from
    from tickwheel.model.apps import AppEntry
    from tickwheel.model.documents import Document, validate

    xxl_token = None if xxl_token_env is None else secret_from(xxl_token_env)
    fields = {"name": app, "description": description, "addresses": address or (), "xxl_token": xxl_token}
    entry = validate(TypeAdapter(AppEntry), fields)
    client = connect()
    try:
        client.app(entry.name)
    except NotFound:
        client.apply(Document(apps=[entry]))
    else:
        raise Conflict(f"the app {entry.name!r} exists; change it with `tickwheel apply`")
    note(f"Created the app {entry.name}.")
    token(entry.name, as_json)


@commands.command()
def token(app: AppName, as_json: Json = False) -> None:
    """Print a new token for the app's executors. The old one stops working."""
    new = connect().new_token(app)
    note("This token is shown once. Give it to the app's executors as TICKWHEEL_TOKEN.")
    report({"token": new}, new, as_json)


@commands.command()
def delete(app: AppName, as_json: Json = False) -> None:
    """Delete an app that has no jobs."""
    connect().delete_app(app)
    report({"deleted": app}, f"Deleted the app {app}.", as_json)


@commands.command()
def executors(
    app: Annotated[str | None, typer.Argument(metavar="[APP]", show_default=False)] = None,
    only: AppFilter = None,
    as_json: Json = False,
) -> None:
    """List the executors of one app, or of all."""
    print_table(
        connect().executors(app or only),
        {
            "APP": lambda executor: executor.app,
            "EXECUTOR": lambda executor: executor.name,
            "LINK": lambda executor: executor.link,
            "STATE": lambda executor: "draining" if executor.draining else "online" if executor.online else "offline",
            "JOINED": lambda executor: executor.joined_at.replace(microsecond=0),
            "HANDLERS": lambda executor: executor.handlers,
        },
        as_json,
        "No executors.",
    )


def nodes(as_json: Json = False) -> None:
    """List the cluster's nodes."""
    print_table(
        connect().nodes(),
        {
            "NODE": lambda node: node.id,
            "ADDRESS": lambda node: node.address,
            "STATE": lambda node: "leaving" if node.leaving else "online",
            "VERSION": lambda node: node.version,
            "SEEN": lambda node: node.seen_at.replace(microsecond=0),
            "CLOCK": lambda node: f"{node.clock_offset_ms:+} ms",
            "LEADS": lambda node: one_line(", ".join(node.apps)),
        },
        as_json,
        "No nodes.",
    )
