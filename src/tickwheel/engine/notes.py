"""Applies what others have left in the inboxes of the apps that this node leads."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from tickwheel.engine import workflows
from tickwheel.engine.lanes import Lanes
from tickwheel.engine.members import Members
from tickwheel.engine.planner import Planner, load_jobs
from tickwheel.engine.requests import Requests
from tickwheel.engine.state import ENDED, SENDING, App, Job, Outcome, Run
from tickwheel.model.runs import Reason, State
from tickwheel.store.definitions.apps import AppRow, read_apps
from tickwheel.store.definitions.edges import children_of
from tickwheel.store.definitions.jobs import JobRow, jobs_by_id
from tickwheel.store.runs import inbox, ledger
from tickwheel.store.runs.inbox import (
    AppChanged,
    Backfilled,
    Callbacks,
    Drained,
    ExecutorDied,
    Filed,
    JobsChanged,
    Kill,
    ParentEnded,
    Registration,
    Rerun,
    Triggered,
)
from tickwheel.store.sql.database import Tx

NOTES_A_READ = 200
JOBS_A_READ = 500
"""Each costs some 60 microseconds to take in, during which no run is sent."""
XXL_SUCCESS = 200
XXL_TIMEOUT = 502

_ABOUT_A_JOB = (Triggered, Backfilled, Rerun, ParentEnded)


@dataclass(slots=True)
class Mail:
    """Some notes, and all that applying them needs from the database."""

    notes: list[Filed] = field(default_factory=list)
    apps: dict[int, App] = field(default_factory=dict)
    drained: bool = False
    jobs: dict[int, Job] = field(default_factory=dict)
    job_rows: dict[int, JobRow] = field(default_factory=dict)
    children: dict[int, list[tuple[int, int]]] = field(default_factory=dict)
    verdicts: dict[int, workflows.Verdict | None] = field(default_factory=dict)
    reruns: dict[int, list[ledger.RunRow]] = field(default_factory=dict)
    next_due: dict[int, int] = field(default_factory=dict)
    app_rows: dict[int, AppRow] = field(default_factory=dict)


class Notes:
    def __init__(self, planner: Planner, lanes: Lanes, members: Members, apps: Mapping[int, App]) -> None:
        self.planner = planner
        self.lanes = lanes
        self.members = members
        self.dispatcher = planner.dispatcher
        self.journal = planner.journal
        self.requests = Requests(self.dispatcher)
        self._apps = apps
        self.unread: set[int] = set()
        self.lingering: dict[int, tuple[App, list[Run]]] = {}
        """Notes that may be applied twice, and stay until a look-up or some sends under an old definition are over."""

    def expect(self, app_ids: Iterable[int]) -> None:
        if mine := self._apps.keys() & app_ids:
            self.unread |= mine
            self.journal.alarm.ring()

    async def read(self, tx: Tx) -> Mail:
        apps = {app_id: self._apps[app_id] for app_id in self.unread if app_id in self._apps}
        self.unread = set()
        mail = Mail(apps=apps)
        try:
            uncommitted = [note_id for app in apps.values() for note_id in app.changes.notes]
            found = await inbox.read(tx, list(apps), ignore=[*self.lingering, *uncommitted], limit=NOTES_A_READ)
            changed: dict[int, App] = {}
            for filed in found:
                if len(changed) >= JOBS_A_READ:
                    break
                mail.notes.append(filed)
                if isinstance(filed.note, JobsChanged):
                    changed.update(dict.fromkeys(filed.note.ids, apps[filed.app_id]))
            about_jobs = [
                (apps[app_id], note.job_id) for _, app_id, note in mail.notes if isinstance(note, _ABOUT_A_JOB)
            ]
            mail.jobs = await load_jobs(tx, about_jobs)
            mail.children = await children_of(tx, changed)
            for row in await jobs_by_id(tx, changed):
                app = changed[row.id]
                mail.job_rows[row.id] = row
                mail.jobs[row.id] = mail.jobs.get(row.id) or app.jobs.get(row.id) or Job(app, row)
            asked: workflows.Asked = set()
            for note_id, _, note in mail.notes:
                if isinstance(note, ParentEnded) and note.job_id in mail.jobs:
                    mail.verdicts[note_id] = await workflows.decide(tx, mail.jobs[note.job_id], note, asked)
                elif isinstance(note, Rerun):
                    mail.reruns[note_id] = await ledger.runs_by_id(tx, note.run_ids)
            mail.next_due = await ledger.next_due_times(tx, changed)
            edited = {app_id for _, app_id, note in mail.notes if isinstance(note, AppChanged)}
            mail.app_rows = {row.id: row for row in await read_apps(tx, edited)}
            mail.drained = len(mail.notes) == len(found) < NOTES_A_READ
            return mail
        finally:
            if not mail.drained:
                self.unread.update(apps)

    def apply(self, mail: Mail, start: Callable[[App], None]) -> None:
        for note_id, app_id, note in mail.notes:
            app = mail.apps[app_id]
            if app.closed:
                continue
            sending: list[Run] = []
            match note:
                case JobsChanged():
                    for job_id in filter(mail.job_rows.__contains__, note.ids):
                        job = _current(mail.jobs[job_id])
                        job.children = mail.children.get(job_id, ())
                        self.planner.redefine(job, mail.job_rows[job_id], mail.next_due.get(job_id), note)
                        sending += [run for fire in job.active for run in fire.runs if run.phase is SENDING]
                case Triggered() | Backfilled() | Rerun() | ParentEnded() if note.job_id not in mail.jobs:
                    pass  # deleted and cleared away while the app had no leader
                case Triggered():
                    self.requests.trigger(_current(mail.jobs[note.job_id]), note)
                case Backfilled():
                    self.requests.backfill(_current(mail.jobs[note.job_id]), note)
                case Rerun():
                    self.requests.rerun(_current(mail.jobs[note.job_id]), mail.reruns[note_id])
                case ParentEnded():
                    if verdict := mail.verdicts[note_id]:
                        self.requests.follow(_current(mail.jobs[note.job_id]), note.due_at, verdict)
                case Drained() if note.executor in app.peers:
                    self.members.set_drained(app.peers[note.executor], note.drained)
                case ExecutorDied() if note.executor in app.peers:
                    self.members.remove(app.peers[note.executor])
                case Kill():
                    self._kill(app.runs.get(note.run_id))
                case Callbacks():
                    for run_id, code, message in note.items:
                        self.callback(app, run_id, code, message, note.at)
                case Registration():
                    self._registration(app, note)
                case AppChanged() if app_id in mail.app_rows:
                    self._app_changed(app, mail.app_rows[app_id], note)
            if sending or (isinstance(note, Callbacks) and app.late):
                self.lingering[note_id] = (app, sending)
            else:
                self.journal.open(app).notes.append(note_id)
                self.journal.hurry()
        for app in mail.apps.values():
            if mail.drained and not app.sending and not app.leaving and not app.closed:
                start(app)

    def confirm(self) -> None:
        """A note's deletion is how its sender learns that it is in force."""
        for note_id, (app, sending) in list(self.lingering.items()):
            if app.closed:
                del self.lingering[note_id]
            elif not app.late and all(run.phase is not SENDING for run in sending):
                del self.lingering[note_id]
                self.journal.open(app).notes.append(note_id)
                self.journal.hurry()

    def _kill(self, run: Run | None) -> None:
        if run is None or run.phase >= ENDED:
            return
        if run.phase < SENDING:
            self.dispatcher.end(run, State.KILLED, Reason.KILL)
        else:
            self.dispatcher.stop(run, Reason.KILL)

    def callback(self, app: App, run_id: int, code: int, message: str | None, at: int) -> None:
        """An XXL executor's result. It counts only for a run that went to an XXL executor of this app."""
        state = State.SUCCEEDED if code == XXL_SUCCESS else State.TIMED_OUT if code == XXL_TIMEOUT else State.FAILED
        run = app.runs.get(run_id)
        if run is None or not SENDING <= run.phase < ENDED:
            self.lanes.late(app, Outcome(run_id, None, state, None, at, message))
        elif run.peer is not None and run.peer.xxl:
            began = run.sent_at or run.ready
            timeout = run.fire.job.plan.timeout
            if timeout and state is State.FAILED and at - run.peer.began(run) >= timeout:
                state = State.TIMED_OUT  # some executors report their timeout as a plain failure
            self.lanes.finished(run, state, began, at, message)

    def _registration(self, app: App, note: Registration) -> None:
        if note.present and (note.address in app.spec.addresses or not app.spec.xxl_only_listed):
            self.members.register(app, note.address, sends_app_name=note.sends_app_name)
        elif peer := app.peers.get(note.address):
            self.members.deregister(peer)

    def _app_changed(self, app: App, row: AppRow, note: AppChanged) -> None:
        app.define(row)
        self.members.follow_addresses(app)
        for peer in list(app.peers.values()):
            if not peer.xxl and peer.channel is not None and note.token_changed:
                peer.channel.close()  # it must show the new token
                self.members.disconnect(peer)
            for lane in list(peer.lanes.values()):
                for run in list(lane):
                    if run.peer is peer and run.phase < SENDING and not peer.offers(run.fire.job.plan.handler):
                        self.dispatcher.take_back(run)


def _current(job: Job) -> Job:
    """The scan may have read the same job in this pass, and memory must hold it only once."""
    return job.app.jobs.get(job.id, job)
