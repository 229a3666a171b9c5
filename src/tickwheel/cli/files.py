"""`tickwheel apply` and `tickwheel export`."""

import gc
from collections import Counter
from typing import Annotated

import typer

from tickwheel.cli.options import AppFilter, Json, connect
from tickwheel.cli.output import note, one_line, print_json, say

_SIGNS = {"create": "+", "update": "~", "delete": "-"}


def apply(
    file: Annotated[typer.FileBinaryRead, typer.Argument(metavar="FILE", help="A jobs file, or - for stdin.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would change, and change nothing.")] = False,
    check: Annotated[bool, typer.Option("--check", help="As --dry-run, and exit with 1 if anything differs.")] = False,
    prune: Annotated[
        bool,
        typer.Option(
            "--prune",
            help="In the file's apps, delete the jobs that it no longer lists: "
            "those applied under its `name`, or without one, those of all unnamed files.",
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Make the server's apps and jobs match a file, all or nothing."""
    from tickwheel.cli.jobsfile import read_jobs_file

    gc.set_threshold(1_000_000)  # a large file makes that many objects, and no cycles
    document = read_jobs_file(file, getattr(file, "name", "<stdin>"))
    applied = connect().apply(document, dry_run=dry_run or check, prune=prune)
    if as_json:
        print_json(applied)
    else:
        lines = []
        for change in applied.changes:
            fields = f" ({', '.join(change.fields)})" if change.fields else ""
            lines.append(f"{_SIGNS[change.action]} {change.kind} {change.name}{fields}\n")
        say("".join(lines), end="")
        counts = Counter(change.action for change in applied.changes)
        parts = [f"{n} to {action}" if applied.dry_run else f"{n} {action}d" for action, n in counts.items()]
        say(", ".join([*parts, f"{applied.unchanged} unchanged"]) + (" (dry run)" if applied.dry_run else ""))
    for warning in applied.warnings:
        note(f"warning: {warning}")
    if check and applied.changes:
        raise typer.Exit(1)


def export(
    app: AppFilter = None,
    name: Annotated[str | None, typer.Option(help="Only the jobs that were applied under this name.")] = None,
    as_json: Json = False,
) -> None:
    """Print the apps and jobs as a jobs file, without secrets."""
    from tickwheel.cli.yamltext import dump_yaml
    from tickwheel.model.documents import NamedFile, Page

    client = connect()
    document = client.export(app, name=name)
    if as_json:
        print_json(document)
    else:
        print(dump_yaml(document), end="")  # YAML has its own escapes for control characters
    if name is None and (names := {file.name for file in client.items(Page[NamedFile], "/files", app=app)}):
        note(
            f"Some of these jobs belong to named files: {one_line(', '.join(sorted(names)), 200)}. The export does not"
            " say which; `tickwheel export --name NAME` prints each file with its name."
        )
