"""Reads what apps need from the database. The number of statements does not grow with the number of notes or runs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from tickwheel.engine.app.app import App
from tickwheel.engine.app.reads import Mail, StoredApp, StoredJob
from tickwheel.model.clock import CORRECTION_MS
from tickwheel.model.runs import Detail, State
from tickwheel.store.cluster import Leader
from tickwheel.store.definitions.apps import read_apps
from tickwheel.store.definitions.edges import children_of, parents_of
from tickwheel.store.definitions.jobs import jobs_by_id, live_job_ids
from tickwheel.store.runs import fires, inbox, ledger, troubles
from tickwheel.store.runs.fires import FireRange
from tickwheel.store.runs.inbox import Filed
from tickwheel.store.sql.database import Tx


async def read_jobs(tx: Tx, job_ids: Iterable[int]) -> dict[int, StoredJob]:
    ids = set(job_ids)
    children = await children_of(tx, ids)
    return {row.id: StoredJob(row, children.get(row.id, ())) for row in await jobs_by_id(tx, ids)}


async def read_for_recovery(tx: Tx, claims: list[Leader], now: int) -> list[StoredApp]:
    """Only after the epochs are raised: from then on no earlier leader can change what this reads."""
    claim_of = {claim.app_id: claim for claim in claims}
    jobs: dict[int, StoredJob] = {}
    apps = {row.id: StoredApp(row, claim_of[row.id], jobs) for row in await read_apps(tx, claim_of)}
    app_ids = list(apps)
    for app_id, name, profile in await ledger.stored_executors(tx, app_ids):
        apps[app_id].executors.append((name, profile))
    for run in (runs := await ledger.open_runs(tx, app_ids)):
        apps[run.app_id].runs.append(run)
    for run_id, later in await fires.later_attempts(tx, app_ids):
        apps[later.app_id].later_attempts.setdefault(run_id, []).append(later)
    for count in (deferred := await fires.deferred_counts(tx, app_ids)):
        apps[count.app_id].deferred.append(count)
    for trouble in await troubles.reported(tx, app_ids):
        apps[trouble.app_id].troubles.append(trouble)
    jobs |= await read_jobs(tx, [*(run.job_id for run in runs), *(count.job_id for count in deferred)])
    for app_id, app in apps.items():
        if now < (app.claim.clock_at or 0) - CORRECTION_MS:
            app.all_job_ids = [job_id for _, job_id in await live_job_ids(tx, app_id=app_id)]
    return list(apps.values())


async def read_mail(tx: Tx, notes: list[Filed], looked_up: list[int], apps: Mapping[int, App], now: int) -> Mail:
    """All that it takes to apply these notes, and the lookups of these runs."""
    job_ids, replanned, run_ids, edited_apps = set[int](), set[int](), set(looked_up), set[int]()
    corrected: dict[int, list[int]] = defaultdict(list)
    rerun, followed = set[int](), list[inbox.ParentEnded]()
    for _, app_id, note in notes:
        match note:
            case inbox.Triggered() | inbox.Backfilled() | inbox.Rerun() | inbox.ParentEnded():
                job_ids.update([] if apps[app_id].has_job(note.job_id) else [note.job_id])
                if isinstance(note, inbox.Rerun):
                    rerun.update(note.run_ids)
                elif isinstance(note, inbox.ParentEnded):
                    followed.append(note)
            case inbox.JobsChanged():
                replanned.update(note.ids)
            case inbox.ClockCorrected():
                replanned.update(note.ids)
                corrected[app_id] += note.ids
            case inbox.Kill() if not apps[app_id].has_run(note.run_id):
                run_ids.add(note.run_id)
            case inbox.AppChanged():
                edited_apps.add(app_id)

    mail = Mail(runs={row.id: row for row in await ledger.runs_by_id(tx, run_ids | rerun)})
    lost = [row for row in mail.runs.values() if row.state == State.LOST]
    mail.jobs = await read_jobs(tx, job_ids | replanned | {row.job_id for row in lost})
    mail.next_due = await ledger.next_due_times(tx, replanned)
    mail.app_rows = {row.id: row for row in await read_apps(tx, edited_apps)}
    mail.overtaken = await fires.overtaken(tx, [row.id for row in lost])
    mail.parents = await parents_of(tx, {note.job_id for note in followed})

    is_needed = (State.LOST, Detail.DEFERRED)
    ranges = {FireRange.of(row) for row in mail.runs.values() if row.id in rerun or row.state in is_needed}
    for child_id, due_at, key in {(note.job_id, note.due_at, note.fire_key) for note in followed}:
        ranges.add(FireRange(child_id, due_at))
        ranges.update(FireRange.in_workflow(each, due_at, key) for each in mail.parents.get(child_id, {}).values())
    for row in await fires.runs_in(tx, ranges):
        mail.fires.setdefault((row.job_id, row.due_at), {}).setdefault(row.fire_key, []).append(row)
    if corrected:
        for row in await fires.reaching_past(tx, corrected, [each for ids in corrected.values() for each in ids], now):
            mail.future.setdefault(row.job_id, []).append(row)
    return mail
