"""The one way in which an app gets into memory: after a start, a takeover, a handover or a commit that failed."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby

import msgspec

from tickwheel.engine.dispatcher import STOP_SECONDS, Dispatcher
from tickwheel.engine.members import Members
from tickwheel.engine.planner import load_jobs
from tickwheel.engine.state import AHEAD, ENDED, HELD, SENT, App, Fire, Inputs, Job, Peer, Run
from tickwheel.model.apps import link_of
from tickwheel.model.runs import OPEN, Cause, Reason, State
from tickwheel.store.cluster import Leader
from tickwheel.store.definitions.apps import read_apps
from tickwheel.store.runs import ledger
from tickwheel.store.runs.ledger import ExecutorRow, Profile, RunRow
from tickwheel.store.sql.database import Tx

_STOPS = (Reason.KILL, Reason.REPLACED, Reason.TIMEOUT)


@dataclass(slots=True)
class Stored:
    app: App
    executors: list[ExecutorRow]
    runs: list[tuple[Job, RunRow]]


async def read(tx: Tx, claims: list[Leader], zone: str) -> list[Stored]:
    """Only after the epochs are raised: from then on no earlier leader can change what this reads."""
    claim_of = {claim.app_id: claim for claim in claims}
    stored = {
        row.id: Stored(App(row, claim_of[row.id].epoch, claim_of[row.id].mark, zone), [], [])
        for row in await read_apps(tx, claim_of)
    }
    for executor in await ledger.executors(tx, list(stored)):
        stored[executor.app_id].executors.append(executor)
    rows = await ledger.open_runs(tx, list(stored))
    jobs = await load_jobs(tx, ((stored[row.app_id].app, row.job_id) for row in rows))
    for row in rows:
        stored[row.app_id].runs.append((jobs[row.job_id], row))
    return list(stored.values())


def fire_of(job: Job, row: RunRow) -> Fire:
    plan = job.plan
    grace = plan.grace_around(row.due_at) if row.fire_key else plan.grace_for(row.due_at, plan.following(row.due_at))
    inputs = None if row.inputs is None else msgspec.json.decode(row.inputs, type=Inputs)
    return Fire(job, row.due_at, grace, Cause(row.cause), row.fire_key, row.params, inputs)


def run_of(fire: Fire, row: RunRow) -> Run:
    run = Run(fire, row.ready_at, row.shard_index, row.shard_total, row.attempt)
    run.id, run.state, run.reason = row.id, State(row.state), Reason(row.reason) if row.reason else None
    run.sent_at, run.started_at, run.finished_at = row.sent_at, row.started_at, row.finished_at
    run.progress, run.message = row.progress, row.message
    if run.state not in OPEN:
        run.phase = ENDED
    return run


def stranger(app: App, name: str) -> Peer:
    """Stands for an executor that a run names and the app no longer has."""
    return Peer(app, name, Profile(link=link_of(name), joined_at=0, draining=True))


def restore(stored: Stored, dispatcher: Dispatcher, members: Members) -> None:
    app = stored.app
    now = dispatcher.clock.now()
    for executor in stored.executors:
        members.add(app, executor.name, executor.profile)
    members_known = set(app.peers)
    by_job: dict[Job, list[RunRow]] = defaultdict(list)
    for job, row in stored.runs:
        by_job[job].append(row)
        if row.executor is not None and row.executor not in members_known and _in_doubt(app, row):
            members_known.add(members.add(app, row.executor, stranger(app, row.executor).profile).name)

    rebuilt = []
    for job, rows in by_job.items():
        app.jobs[job.id] = job
        rows.sort(key=lambda row: (row.due_at, row.fire_key, row.shard_index))
        ahead, backlog, unsent = [], [], []
        for _, group in groupby(rows, key=lambda row: (row.due_at, row.fire_key)):
            fire = _rebuild(job, list(group), now, dispatcher.clock.elapsed())
            if all(run.phase is AHEAD for run in fire.runs):
                ahead.append(fire)
            elif all(run.reason is Reason.BACKFILL for run in fire.runs):
                backlog.append(fire)
            elif all(run.reason is Reason.OVERLAP for run in fire.runs):
                fire.counted = not fire.patient
                job.queue.append(fire)
            else:
                job.active.append(fire)
                unsent += [run for run in fire.runs if run.phase <= HELD]
        job.free_since = now
        for fire in sorted(backlog, key=lambda fire: (fire.key, fire.due)):
            dispatcher.turns.add_to_backlog(fire)
        rebuilt.append((job, ahead, unsent))

    app.count_places()
    for job, ahead, unsent in rebuilt:
        for run in unsent:
            if run.reason in (Reason.OVERLAP, Reason.APP_LIMIT):
                run.ready = max(run.ready, now)
            dispatcher.hold(run, None if run.reason is Reason.APP_LIMIT else run.reason)
            dispatcher.resume(run, now)
        dispatcher.turns.release(job, now)
        for fire in ahead:
            dispatcher.turns.schedule(fire, fire.runs[0].ready, now)

    members.follow_addresses(app)
    for peer in app.peers.values():
        for run in peer.sent:
            if run.state is State.SCHEDULED:
                run.state = State.WAITING
                dispatcher.journal.touch(app, run)
            if run.reason is not None and peer.xxl:
                dispatcher.tell_to_stop(run)


def _in_doubt(app: App, row: RunRow) -> bool:
    return row.executor is not None and (row.state != State.SCHEDULED or row.ready_at <= app.mark)


def _rebuild(job: Job, rows: list[RunRow], now: int, elapsed: int) -> Fire:
    app = job.app
    fire = fire_of(job, rows[0])
    fire.begun = len(rows) != rows[0].shard_total or any(row.attempt > 1 for row in rows)
    for row in rows:
        run = app.runs[row.id] = run_of(fire, row)
        run.peer = app.peers.get(row.executor or "")
        if run.peer is not None and _in_doubt(app, row):
            run.phase, fire.begun = SENT, True
            run.peer.sent[run] = None
            if run.peer.xxl:
                run.peer.line_up(run)
            run.watched().in_doubt = run.started_at is None
            if run.reason in _STOPS:
                run.watched().stop_by = elapsed + STOP_SECONDS * 1000
            else:
                if run.reason is Reason.NO_CAPACITY and job.plan.grace is None:
                    run.ready = max(run.ready, now)
                run.reason = None
        elif run.state is not State.SCHEDULED:
            run.phase = HELD
    return fire
