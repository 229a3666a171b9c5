"""Triggers for later: setting, moving and cancelling them, and making their runs when they are due."""

import msgspec

from tickwheel.engine.app import deferral, due_times, endings, journal, lifecycle, requests, timer_book
from tickwheel.engine.app.reads import Mail, TimersRead, TimersWanted
from tickwheel.engine.app.state import AppState
from tickwheel.engine.state import SENDING, Fire, Job, Run
from tickwheel.model.apps import RestoredWork
from tickwheel.model.runs import Origin, Reason, State
from tickwheel.schedule.shapes import NEVER
from tickwheel.store.runs.inbox import Triggered
from tickwheel.store.runs.timers import TimerRow
from tickwheel.wire import Trace

RUNS_PER_READ = 2000


def unstarted(app: AppState, job: Job, name: str, mail: Mail) -> TimerRow | None:
    """The job's timer of this name, if it is certain that nothing of it has left this node."""
    row = _as_it_is_now(app, mail.timer_ids.get((job.id, name), 0), mail)
    if row is None or row.is_pending:
        return row
    if stored := mail.runs.get(row.run_id):
        deferral.take_up(app, job, mail.fire(job.id, stored.due_at, stored.fire_key))
    fire = app.runs[row.run_id].fire if row.run_id in app.runs else None
    return row if fire and fire.open and all(run.phase < SENDING for run in fire.runs) else None


def _as_it_is_now(app: AppState, run_id: int, mail: Mail) -> TimerRow | None:
    return app.changes.timers.get(run_id, mail.timers.get(run_id))


def set_or_move(app: AppState, job: Job, new: TimerRow, mail: Mail) -> TimerRow:
    """A timer that is moved keeps its run's id and its owner, and its params unless it is given new ones."""
    changes = journal.changes(app)
    old = None if new.name is None else unstarted(app, job, new.name, mail)
    if old is not None:
        new = new._replace(run_id=old.run_id, params=old.params if new.params is None else new.params)
        new = new._replace(executor=new.executor or old.executor, span=new.span or old.span, origin=old.origin)
        for run in [] if old.is_pending else list(app.runs[old.run_id].fire.runs):
            lifecycle.withdraw(app, run)
    elif started := mail.timer_ids.get((job.id, new.name or "")):
        changes.timers[started] = None
    if new.name is not None:
        mail.timer_ids[job.id, new.name] = new.run_id
    changes.timers[new.run_id] = new
    timer_book.add(app, job, new.due_at, count=0 if old and old.is_pending else 1)
    return new


def cancel(app: AppState, job: Job, row: TimerRow, state: State, mail: Mail) -> None:
    """It leaves a record, which no child follows."""
    if row.is_pending:
        timer_book.remove(app, job, row.run_id)
        fire = _fire_of(app, job, row, mail)
        lifecycle.create(app, run := Run(fire, row.due_at))
        run.id = row.run_id
    else:
        fire = app.runs[row.run_id].fire
    endings.end_unsent(app, fire, state, Reason.CANCELLED)


def kill(app: AppState, run_id: int, mail: Mail) -> None:
    """Does nothing unless that is a pending timer's run."""
    row = _as_it_is_now(app, run_id, mail)
    if row is not None and row.is_pending and row.app_id == app.id and (job := app.jobs.get(row.job_id)):
        cancel(app, job, row, State.KILLED, mail)


def _fire_of(app: AppState, job: Job, row: TimerRow, mail: Mail) -> Fire:
    asked = Triggered(job.id, row.due_at, next(mail.new_keys), row.params, row.executor, Origin(row.origin))
    fire = requests.triggered_fire(app, job, asked, row.asked_at)
    if row.name is not None:
        fire.inputs = msgspec.structs.replace(fire.inputs, timer=row.name, timer_id=row.run_id)
    if row.span is not None:
        fire.inputs = msgspec.structs.replace(fire.inputs, trace=Trace([row.span], delayed=True))
    return fire


def wanted(app: AppState, most_jobs: int) -> list[TimersWanted]:
    if not app.sending:  # a note in its inbox may yet cancel one
        return []
    if app.has_restored_timers and app.restored_work is RestoredWork.DROPPED:
        return [TimersWanted(None, 0, app.restored_at, RUNS_PER_READ)]
    found: list[TimersWanted] = []
    for book in app.timers_to_read:
        limit = max(RUNS_PER_READ // due_times.shards_of(app, book.job), 1)
        found.append(TimersWanted(book.job.id, book.next_due, timer_book.last_to_read(app, book), limit))
        if len(found) == most_jobs:
            break
    return found


def come_due(app: AppState, read: TimersRead, mail: Mail) -> None:
    """Call it after this pass's calls and notes, which may have moved or cancelled some of those that were read."""
    for row in read.rows:
        if row.run_id not in app.changes.timers and (job := app.jobs.get(row.job_id)):
            _make_run(app, job, row, mail)
    if read.wanted.job_id is None:
        app.has_restored_timers = bool(read.rows)
    if book := app.timers.get(read.wanted.job_id or 0):
        app.timers_to_read.pop(book, None)
        unread = [
            row.due_at for row in app.changes.timers.values() if row and row.is_pending and row.job_id == book.job.id
        ]
        unread += [run.ready for run in app.changes.sleeping if run.fire.job is book.job]
        if book.next_due < read.wanted.first:  # those that were passed over have been let go meanwhile
            unread.append(book.next_due)
        book.next_due = min([NEVER if read.next_due is None else read.next_due, *unread])
        timer_book.review(app, book)


def _make_run(app: AppState, job: Job, row: TimerRow, mail: Mail) -> None:
    journal.changes(app, urgent=True)
    if row.is_retry:
        if stored := mail.runs.get(row.run_id):
            deferral.wake(app, job, stored._replace(ready_at=min(stored.ready_at, row.due_at)))
        else:
            timer_book.remove(app, job, row.run_id)
        return
    timer_book.remove(app, job, row.run_id)
    if row.name is not None:
        app.changes.timers[row.run_id] = row._replace(is_pending=False)
    requests.start(app, _fire_of(app, job, row, mail), min(row.due_at, app.now), row.run_id)
