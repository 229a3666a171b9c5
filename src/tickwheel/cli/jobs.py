"""`tickwheel jobs`."""

import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tickwheel.cli.options import POLL_SECONDS, AppFilter, JobName, Json, connect, group, split_job
from tickwheel.cli.output import display, instant, note, one_line, plain, print_record, print_table, report
from tickwheel.cli.runs import print_runs
from tickwheel.errors import Invalid, Unavailable

if TYPE_CHECKING:
    from tickwheel.client import Client
    from tickwheel.model.jobs import JobInfo
    from tickwheel.model.runs import RunInfo

WAIT_THROUGH_OUTAGE_SECONDS = 60
_EXCLUDES = {"cron": "every", "every": "cron", "handler": "script", "script": "handler"}

commands = group("Jobs: look, edit, pause and trigger.")


@commands.command("list")
def list_jobs(
    app: Annotated[str | None, typer.Argument(metavar="[APP]", show_default=False)] = None,
    only: AppFilter = None,
    state: Annotated[str | None, typer.Option(help="Only active, paused, manual or finished jobs.")] = None,
    as_json: Json = False,
) -> None:
    """List the jobs of one app, or of all."""
    print_table(
        connect().jobs(app or only, state=state and state.lower()),
        {
            "JOB": lambda job: f"{job.app}/{job.name}",
            "STATE": lambda job: job.state,
            "SCHEDULE": _schedule,
            "NEXT": lambda job: job.next_due_at,
            "HANDLER": lambda job: f"{job.script.language} script" if job.script else job.handler,
            "DESCRIPTION": lambda job: one_line(job.description),
        },
        as_json,
        "No jobs.",
    )


def _schedule(job: "JobInfo") -> str:
    from tickwheel.model.values import format_duration

    if job.cron:
        return f"{job.cron} {job.zone or ''}"
    return f"every {format_duration(job.every)}" if job.every else ""


def _status(job: "JobInfo") -> str:
    due = f", next due {display(job.next_due_at)}" if job.next_due_at else ""
    return f"{job.app}/{job.name} is {job.state}{due}."


@commands.command()
def show(name: JobName, as_json: Json = False) -> None:
    """Show one job."""
    print_record(connect().job(*split_job(name)), as_json, first=("app", "name", "state", "next_due_at"))


@commands.command()
def edit(
    name: JobName,
    changes: Annotated[
        list[str],
        typer.Option("--set", metavar="FIELD=VALUE", help="May repeat. An empty value restores the default."),
    ],
    as_json: Json = False,
) -> None:
    """Change some of a job's fields.

    For example: --set every=5m --set tags=billing,nightly --set script.source='echo hello'
    """
    from pydantic import TypeAdapter

    from tickwheel.model.documents import validate
    from tickwheel.model.jobs import SPEC, JobBody, Source

    client = connect()
    old = client.job(*split_job(name))
    fields = _edited(SPEC.dump_python(old, mode="json", exclude_none=True), changes)
    new = client.put_job(old.app, old.name, validate(TypeAdapter(JobBody), fields))
    report(new, f"Saved as version {new.version}. {_status(new)}", as_json)
    if old.source is Source.FILE and new.version != old.version:
        note("This job came from a file. Change it there too, or the next `tickwheel apply` undoes the edit.")


def _edited(fields: dict[str, Any], changes: list[str]) -> dict[str, Any]:
    named = set()
    for change in changes:
        path, equals, value = change.partition("=")
        if not equals:
            raise Invalid(f"--set {one_line(change)!r} has no '='; write FIELD=VALUE, such as retries=3")
        field, _, part = path.strip().partition(".")
        named.add(field)
        if part:
            inner = fields.get(field)
            fields[field] = {**(inner if isinstance(inner, dict) else {}), part: value}
        elif value:
            fields[field] = [tag for tag in value.split(",") if tag.strip()] if field == "tags" else value
        elif field in _job_fields():
            fields.pop(field, None)
        else:
            fields[field] = value  # to be refused as unknown, with the nearest name
    for field, other in _EXCLUDES.items():
        if field in named and field in fields and other not in named:
            fields.pop(other, None)
    return fields


def _job_fields() -> set[str]:
    import dataclasses

    from tickwheel.model.jobs import JobBody

    return {field.name for field in dataclasses.fields(JobBody)}


@commands.command()
def pause(name: JobName, as_json: Json = False) -> None:
    """Stop a job from firing. Running runs finish."""
    job = connect().pause(*split_job(name))
    report(job, _status(job), as_json)


@commands.command()
def resume(name: JobName, as_json: Json = False) -> None:
    """Let a paused job fire again, from now on."""
    job = connect().resume(*split_job(name))
    report(job, _status(job), as_json)


@commands.command()
def delete(name: JobName, as_json: Json = False) -> None:
    """Delete a job. Running runs finish."""
    app, job = split_job(name)
    connect().delete_job(app, job)
    report({"deleted": f"{app}/{job}"}, f"Deleted {app}/{job}.", as_json)


@commands.command()
def trigger(
    name: JobName,
    params: Annotated[str | None, typer.Option(help="Use these instead of the job's, for this fire.")] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait for the fire and its retries; exit with 1 unless it succeeded.")
    ] = False,
    key: Annotated[str | None, typer.Option(help="Triggers of a job with the same key make one fire.")] = None,
    as_json: Json = False,
) -> None:
    """Fire a job now."""
    client = connect()
    runs = client.trigger(*split_job(name), params, idempotency_key=key)
    if wait:
        note(f"Waiting for run {runs[0].id}. Ctrl-C stops the waiting, not the run.")
        runs = _wait_for_fire(client, runs[0].id)
    print_runs(runs, as_json)
    if wait and {run.shard_index for run in runs} != {run.shard_index for run in runs if run.state == "succeeded"}:
        raise typer.Exit(1)


def _wait_for_fire(client: "Client", run_id: int) -> list["RunInfo"]:
    from tickwheel.model.runs import OPEN

    answered = time.monotonic()
    while True:
        try:
            runs = client.fire(run_id)
        except Unavailable:  # a restart of the server is not the fire's outcome
            if time.monotonic() - answered > WAIT_THROUGH_OUTAGE_SECONDS:
                raise
        else:
            if not any(run.state in OPEN for run in runs):
                return runs
            answered = time.monotonic()
        time.sleep(POLL_SECONDS)


@commands.command()
def versions(name: JobName, as_json: Json = False) -> None:
    """List a job's definitions, with what each one changed."""
    history = list(connect().versions(*split_job(name)))
    definitions = {entry.version: plain(entry.definition) for entry in history}

    def changed(version: int) -> str:
        if (before := definitions.get(version - 1)) is None:
            return "created" if version == 1 else ""
        return "; ".join(
            f"{field}: {one_line(display(before[field]), 30) or '-'} -> {one_line(display(value), 30) or '-'}"
            for field, value in definitions[version].items()
            if value != before[field]
        )

    print_table(
        history,
        {
            "VERSION": lambda entry: entry.version,
            "SAVED": lambda entry: entry.saved_at.replace(microsecond=0),
            "CHANGES": lambda entry: changed(entry.version),
        },
        as_json,
        "No versions.",
    )


@commands.command()
def preview(
    name: Annotated[list[str] | None, typer.Argument(metavar="[APP/JOB]", show_default=False)] = None,
    cron: Annotated[str | None, typer.Option(help="A cron expression, in quotes, instead of a job.")] = None,
    every: Annotated[str | None, typer.Option(help="An interval, such as 90s, instead of a job.")] = None,
    zone: Annotated[str | None, typer.Option(help="Default: the job's zone, or the cluster's.")] = None,
    after: Annotated[str | None, typer.Option(help="Such as 2030-01-01T00:00:00+08:00. Default: now.")] = None,
    count: Annotated[int, typer.Option("--count", "-n", help="How many times.")] = 5,
    as_json: Json = False,
) -> None:
    """Show the next due times of a job, or of a schedule that you are trying out."""
    from pydantic import TypeAdapter

    from tickwheel.model.documents import Preview, validate

    if bool(name) == bool(cron or every):
        raise Invalid("give one of APP/JOB, --cron and --every")
    client = connect()
    fields: dict[str, object] = {"cron": cron, "every": every, "zone": zone, "after": after, "count": count}
    if name:
        job = client.job(*split_job(name))
        if not (job.cron or job.every):
            raise Invalid(f"{job.app}/{job.name} has no schedule; it runs only when triggered")
        fields |= {"cron": job.cron, "every": job.every, "zone": zone or job.zone}
    times = client.preview(validate(TypeAdapter(Preview), fields))
    report(times, "\n".join(f"{due:%a} {instant(due)}" for due in times) or "No due time is left.", as_json)
