"""Keeps count of each job's pending timers, and wakes the app when the next is due."""

from tickwheel.engine.app import journal
from tickwheel.engine.app.state import AppState, TimerBook
from tickwheel.engine.state import Job
from tickwheel.model.clock import CORRECTION_WAIT_MS
from tickwheel.schedule.shapes import NEVER

LONGEST_SLEEP_MS = 600_000
"""So the wheel never fills with far wake-ups that earlier timers have made needless."""


def add(app: AppState, job: Job, due: int, count: int = 1) -> None:
    app.jobs[job.id] = job
    book = app.timers.get(job.id) or app.timers.setdefault(job.id, TimerBook(job))
    book.count += count
    journal.changes(app).timer_counts[job.id] = None
    if due < book.next_due or job.deleted:
        book.next_due = min(book.next_due, due)
        review(app, book)


def remove(app: AppState, job: Job, run_id: int) -> None:
    changes = journal.changes(app)
    changes.timers[run_id] = changes.timer_counts[job.id] = None
    if book := app.timers.get(job.id):
        book.count -= 1
        if book.count <= 0:
            del app.timers[job.id]
            app.timers_to_read.pop(book, None)


def last_to_read(app: AppState, book: TimerBook) -> int:
    """Up to which due time the job's timers are to be made into runs now."""
    job, step = book.job, app.clock_step
    if job.deleted and not job.retired:
        return NEVER - 1
    return step.start if step and step.may_be_corrected(app.now) and book.next_due <= step.start else app.now


def review(app: AppState, book: TimerBook) -> None:
    """Ask for the timers that are due, or else set the alarm."""
    if app.timers.get(book.job.id) is not book:
        return
    step, wake_at = app.clock_step, app.now + LONGEST_SLEEP_MS
    if step and step.may_be_corrected(app.now) and last_to_read(app, book) <= max(app.now, step.end):
        if step.start < book.next_due <= step.end:
            book.passed_over_from, book.next_due = min(book.passed_over_from, book.next_due), step.end + 1
        wake_at = min(wake_at, step.end + CORRECTION_WAIT_MS)
    else:
        book.passed_over_from, book.next_due = NEVER, min(book.next_due, book.passed_over_from)
    if book.next_due <= last_to_read(app, book):
        app.timers_to_read[book] = None
    elif (wake_at := min(wake_at, book.next_due)) < book.wakes_at or book.wakes_at <= app.now:
        book.wakes_at = wake_at
        app.wheel.add(wake_at, book)
