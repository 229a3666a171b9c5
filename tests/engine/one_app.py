"""One app with no node, database or link around it: events go in, and commits succeed at once."""

import itertools

from tickwheel import wire
from tickwheel.engine.app.app import App
from tickwheel.engine.app.effects import Stop
from tickwheel.engine.app.reads import Mail, StoredApp, StoredJob
from tickwheel.engine.stats import Stats
from tickwheel.model.apps import APP_SPEC, LinkKind
from tickwheel.model.jobs import SPEC, dump_spec
from tickwheel.store.cluster import Leader
from tickwheel.store.definitions.apps import AppRow
from tickwheel.store.definitions.jobs import JobRow
from tickwheel.store.runs import inbox
from tickwheel.store.runs.ledger import CHANGING, Profile, RunRow

JOB = 1


class OneApp:
    """It has one job, whose fields are given, and one native executor. Times are seconds from 0."""

    def __init__(self, room=1000, app=None, **job):
        self.ms = 1
        self.rows, self.got, self.stops = {}, [], []
        self._ids, self._next_due = itertools.count(2), None
        spec = dump_spec(SPEC.validate_python({"handler": "work", **job}))
        self._job = StoredJob(JobRow(JOB, 1, "job", 0, False, spec, True, "api", 1, 0, 0, None, None, ""), ())
        self.app = App(1, "shop", 1, "UTC", Stats())
        row = AppRow(1, "shop", APP_SPEC.dump_json(APP_SPEC.validate_python(app or {})).decode(), None)
        self.executor = None
        self.tell(App.recover, StoredApp(row, Leader(1, "node", 1, 0), {}))
        self.tell(App.start_sending)
        profile = Profile(link=LinkKind.NATIVE, joined_at=0, handlers={"work": ["all"]}, pools={"all": room})
        self.executor = self.tell(App.connect, "a#1", profile, ())
        self.note(inbox.JobsChanged([JOB], self.ms))

    def _handle(self, event, *arguments):
        return self.app.handle(self.ms, self.ms, None, event, *arguments)

    def tell(self, event, *arguments):
        """The event, and then the commits and sends that it leads to."""
        answer = self._handle(event, *arguments)
        while True:
            if self.executor is not None:
                self.got += [run.id for run in self._handle(App.take_runs, self.executor, 1000)]
            if not self.app.has_changes:
                return answer
            self._commit()

    def _commit(self):
        sealed = self._handle(App.seal, self._ids.__next__)
        for run_id in sealed.writes.dropped_runs:
            del self.rows[run_id]
        self.rows |= {row[0]: RunRow(*row) for row in sealed.writes.new_runs}
        for row in sealed.writes.changed_runs:
            self.rows[row[0]] = self.rows[row[0]]._replace(**dict(zip(CHANGING, row, strict=True)))
        self._next_due = sealed.changes.due.get(JOB, self._next_due)
        self._handle(App.committed, sealed, ())
        effects, self.app.effects.others = self.app.effects.others, []
        self.stops += [(each.run.id, each.run.stop_reason) for each in effects if isinstance(each, Stop)]

    def note(self, note):
        self.tell(App.apply_note, next(self._ids), note, Mail(jobs={JOB: self._job}))

    def trigger(self):
        """Returns the id of its first run."""
        self.note(inbox.Triggered(JOB, self.ms, key := next(self._ids), None))
        return min(row.id for row in self.rows.values() if row.fire_key == key)

    def finish(self, *run_ids, outcome="succeeded"):
        results = [wire.Result(run_id, outcome, self.ms, self.ms) for run_id in run_ids]
        self.tell(App.take_report, self.executor, wire.Report(number=1, clock=0, results=results), int, bool)

    def go(self, seconds):
        """Let time pass, a quarter of a second at a time."""
        while self.ms < round(seconds * 1000):
            self.ms = min(self.ms // 250 * 250 + 250, round(seconds * 1000))
            if self._next_due is not None and self._next_due <= self.ms + 5000:
                self._handle(App.visit, [(JOB, self._next_due)], {JOB: self._job}, False)
                self.tell(App.make_fires)
            while (at := self.app.next_timer) is not None and at <= self.ms:
                self.tell(App.time_passed)
            self.tell(App.check)

    def outcome(self, run_id):
        return self.rows[run_id].state, self.rows[run_id].reason
