"""`tickwheel jobs trigger` and `tickwheel timers`."""

import time
from collections import Counter
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from tickwheel.cli.options import POLL_SECONDS, JobName, Json, connect, group, parse_time, split_job, zone_of
from tickwheel.cli.output import as_text, display, note, one_line, print_json, print_record, print_table, report, say
from tickwheel.cli.runs import counted, outcome, print_runs
from tickwheel.errors import Invalid, NotFound, Unavailable

if TYPE_CHECKING:
    from tickwheel.client import Client
    from tickwheel.model.tasks import FireStatus

WAIT_THROUGH_OUTAGE_SECONDS = 60
LONG_POLL_SECONDS = 25
NO_SUCH_TIMER = 3
"""The exit status that tells a timer which has started from a call that went wrong."""

At = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Such as '2030-01-31 02:00' or 02:00, in the job's zone or with an offset."),
]
After = Annotated[str | None, typer.Option(metavar="DURATION", help="So long from now, such as 30m.")]
OneJob = Annotated[str, typer.Argument(metavar="APP/JOB", show_default=False)]
TimerName = Annotated[str, typer.Argument(metavar="TIMER", show_default=False)]

commands = group("Timers: triggers for later that have not started. `jobs trigger --after` sets one.")


def trigger(
    name: JobName,
    params: Annotated[str | None, typer.Option(help="Use these instead of the job's, for this fire.")] = None,
    executor: Annotated[str | None, typer.Option(help="Send it to this one, whatever the route.")] = None,
    at: At = None,
    after: After = None,
    timer: Annotated[
        str | None, typer.Option(metavar="NAME", help="A name to cancel it by. The same name again moves it.")
    ] = None,
    each: Annotated[
        typer.FileBinaryRead | None,
        typer.Option(metavar="FILE", help="One trigger for each line, which is its params. - is stdin."),
    ] = None,
    batch: Annotated[
        typer.FileBinaryRead | None,
        typer.Option(metavar="FILE", help="The same, with a JSON object on each line: params, at, after, timer."),
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait for the end and print the result; exit with 1 unless it succeeded.")
    ] = False,
    key: Annotated[str | None, typer.Option(help="Triggers of a job with the same key make one fire.")] = None,
    as_json: Json = False,
) -> None:
    """Fire a job, now or later, once or for each line of a file."""
    client, (app, job) = connect(), split_job(name)
    due = _due(client, app, job, at, after)
    if (file := each or batch) is not None:
        from tickwheel.cli.batches import read_batch

        if each and (batch or params is not None):
            raise Invalid("--each takes the params from its file; leave out --batch and --params")
        if timer is not None:
            raise Invalid('--timer names one timer; with --batch, give each line a "timer" of its own')
        defaults = {"params": params, "executor": executor, "at": due, "after": after}
        _check(defaults)
        ids = client.trigger_many(app, job, read_batch(file, defaults, only_params=bool(each)), idempotency_key=key)
        return _wait_for_batch(client, ids, as_json) if wait else _print_ids(ids, as_json)
    runs = client.trigger(app, job, params, executor=executor, at=due, after=after, timer=timer, idempotency_key=key)
    return _wait_for_one(client, runs[0].id, as_json) if wait else print_runs(runs, as_json)


def _due(client: "Client", app: str, job: str, at: str | None, after: str | None) -> datetime | None:
    if at is not None and after is not None:
        raise Invalid("give --at or --after, and not both")
    return None if at is None else parse_time(at, zone_of(client, app, job), upcoming=True)


def _check(options: object) -> None:
    """So that a bad option is not reported for every line of the file."""
    from pydantic import TypeAdapter

    from tickwheel.model.documents import validate
    from tickwheel.model.tasks import Trigger

    validate(TypeAdapter(Trigger), options)


def _print_ids(ids: list[int], as_json: bool) -> None:
    if as_json:
        print_json({"ids": ids})
    else:
        say("".join(f"{run_id}\n" for run_id in ids), end="")
        note(f"Stored {len(ids):,} trigger(s).")


def _wait_for_one(client: "Client", run_id: int, as_json: bool) -> None:
    note(f"Waiting for run {run_id}. Ctrl-C stops the waiting, not the run.")
    status = _ended(client, run_id)
    runs = [client.run(run.id) if run.result_error else run for run in client.fire(run_id)]  # a list has no long result
    print_runs(runs, as_json)
    for run in () if as_json else runs:
        shard = f"shard {run.shard_index}: " if run.shard_total > 1 else ""
        if run.result is not None:
            say(f"\n{shard}{as_text(run.result)}")
        elif run.result_error:
            note(f"{shard}The result cannot be read: {run.result_error}")
    if not _succeeded(status):
        raise typer.Exit(1)


def _wait_for_batch(client: "Client", ids: list[int], as_json: bool) -> None:
    note(f"Waiting for {len(ids):,} fire(s). Ctrl-C stops the waiting, not the runs.")
    statuses = [_ended(client, run_id) for run_id in ids]
    print_table(
        (
            item
            for run_id, status in zip(ids, statuses, strict=True)
            for item in (client.results(run_id) if status.next_cursor else status.items)
        ),
        {
            "RUN": lambda item: item.run_id,
            "STATE": lambda item: item.state,
            "PARAMS": lambda item: one_line(item.params),
            "RESULT": outcome,
        },
        as_json,
        "No runs.",
    )
    if not all(map(_succeeded, statuses)):
        note(counted(sum((Counter(status.counts) for status in statuses), Counter())) + ".")
        raise typer.Exit(1)


def _succeeded(status: "FireStatus") -> bool:
    return status.counts.keys() == {"succeeded"}


def _ended(client: "Client", run_id: int) -> "FireStatus":
    give_up_at = None
    while True:
        try:
            status = client.result(run_id, wait_seconds=LONG_POLL_SECONDS)
        except Unavailable:  # a restart of the server is not the fire's outcome
            give_up_at = give_up_at or time.monotonic() + WAIT_THROUGH_OUTAGE_SECONDS
            if time.monotonic() > give_up_at:
                raise
            time.sleep(POLL_SECONDS)
        else:
            if status.ended:
                return status
            give_up_at = None


@commands.command("list")
def list_timers(
    name: JobName,
    prefix: Annotated[str | None, typer.Option(metavar="TEXT", help="Only names that start with this.")] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=10**9, help="How many timers.")] = 100,
    as_json: Json = False,
) -> None:
    """List a job's timers, earliest first."""
    found = list(connect().timers(*split_job(name), prefix=prefix, limit=limit + 1))
    print_table(
        found[:limit],
        {
            "TIMER": lambda timer: timer.timer,
            "RUN": lambda timer: timer.run_id,
            "DUE": lambda timer: timer.due_at,
            "SET_BY": lambda timer: timer.origin,
            "PARAMS": lambda timer: one_line(timer.params),
        },
        as_json,
        "No timers.",
    )
    if len(found) > limit:
        note(f"These are the first {limit:,}. For more, raise --limit or give --prefix.")


@commands.command()
def show(name: OneJob, timer: TimerName, as_json: Json = False) -> None:
    """Show one timer. Exits with 3 if it has started, or there is none."""
    client, (app, job) = connect(), split_job([name])
    try:
        print_record(client.timer(app, job, timer), as_json)
    except NotFound:
        client.job(app, job)  # a wrong name must not pass for a timer that has started
        raise _too_late(app, job, timer, {"timer": None}, as_json) from None


@commands.command()
def move(
    name: OneJob,
    timer: TimerName,
    at: At = None,
    after: After = None,
    params: Annotated[str | None, typer.Option(help="Default: it keeps those that it has.")] = None,
    as_json: Json = False,
) -> None:
    """Give a timer another time. Exits with 3 if it has started, or there is none."""
    if at is None and after is None:
        raise Invalid("give its new time with --at or --after; for now, write --after 0s")
    client, (app, job) = connect(), split_job([name])
    due = _due(client, app, job, at, after)
    try:
        run = client.trigger(app, job, params, at=due, after=after, timer=timer, only_move=True)[0]
    except NotFound:
        client.job(app, job)
        raise _too_late(app, job, timer, {"moved": False}, as_json) from None
    moved = {"moved": True, "run_id": run.id, "due_at": run.due_at}
    report(moved, f"{timer} is now due at {display(run.due_at)}, as run {run.id}.", as_json)


@commands.command()
def cancel(name: OneJob, timer: TimerName, as_json: Json = False) -> None:
    """Cancel a timer. Exits with 0 if it will never start, and with 3 if it has started or there is none.

    A timer without a name is cancelled by `runs kill ID`.
    """
    app, job = split_job([name])
    if not connect().cancel(app, job, timer):
        raise _too_late(app, job, timer, {"cancelled": False}, as_json)
    report({"cancelled": True}, f"Cancelled {timer}. It will not start.", as_json)


def _too_late(app: str, job: str, timer: str, answer: object, as_json: bool) -> typer.Exit:
    if as_json:
        print_json(answer)
    note(f"{app}/{job} has no pending timer {timer!r}: it has started, has been cancelled, or was never set.")
    return typer.Exit(NO_SUCH_TIMER)
