"""Users who also ask for tasks, timers and fan-outs, and keep work waiting for each kind of limit."""

import itertools
import time
from datetime import timedelta
from types import NoneType

from tests.faults import load
from tests.faults.executors import is_native, token_of
from tests.faults.load import Write
from tests.faults.record import wall_ms
from tickwheel.client.connection import timer_path
from tickwheel.errors import NotFound
from tickwheel.model.jobs import JobBody
from tickwheel.model.values import from_ms, to_ms

LONG_LIST = 2500
"""More items than are given their runs in one portion."""
TIMER_MS = 2000
TIMER_STORIES = (
    ("cancel",),
    ("postpone",),
    ("wait", "cancel"),
    ("postpone", "advance"),
    ("wait", "set again"),
    (),
    ("wait", "postpone"),
    ("wait", "postpone", "cancel"),
)
"""What is done to a timer after it is set. To wait is to let the next step race its due time."""
TOP_UPS = {"capped": 3, "rated": 5, "locked-a": 1, "locked-b": 1}
"""So many triggers at a time, which is more than each limit lets through."""
TOP_UP_ANYWAY_MS = 120_000


class TaskUsers(load.Users):
    def __init__(self, rig, seed):
        super().__init__(rig, seed)
        self.changed_answers = []
        """Requests whose repeat under the same key was answered with other runs."""
        self.lifted_at = {}
        """For a job, from when it may have had no limit."""
        self._stories = itertools.cycle(TIMER_STORIES)
        self._top_ups = {}
        self._started = set()
        self._starts_seen = 0

    def _habits(self):
        return [
            *super()._habits(),
            (self._task, "task", 1.5),
            (self._batch, "task", 5),
            (self._timer, "timer", 0.5),
            (self._timer, "timer", 1.5),
            (self._short_fan_out, "list", 8),
            (self._keep_limits_busy, "capped", 0.4),
        ]

    def _ask(self, job, request):
        """Until it is answered. A third of the answers are then taken for lost, and asked for again.

        A native app asks with its own token, and a person asks for an XXL app.
        """
        app, name = job.split("/")
        answers = [
            self.rig.ask(lambda client: request(client, app, name), token_of(app) if is_native(app) else None)
            for _ in range(self._random.choice((1, 1, 2)))
        ]
        if answers[0] != answers[-1]:
            self.changed_answers.append((job, *answers))
        return answers[0]

    def _task(self, job, kind="task", detail=""):
        write = Write(kind, job, next(self._numbers), wall_ms(), 0, detail=detail)
        run_id = self._ask(
            job, lambda client, *name: client.trigger(*name, write.params, idempotency_key=str(write.number))[0].id
        )
        self.writes.append(write._replace(acknowledged_at=wall_ms(), run_id=run_id))

    def _batch(self, job, size=None):
        """Under one key for all, or one for each. Without a size, some are for later."""
        writes = [
            Write("task", job, next(self._numbers), wall_ms(), 0) for _ in range(size or self._random.randint(2, 8))
        ]
        if size is None:
            writes[::3] = [write._replace(not_before=self.rig.now() + 1500) for write in writes[::3]]
        key = self._random.choice([None, f"batch-{writes[0].number}"])
        triggers = [
            {
                "params": write.params,
                "at": write.not_before and from_ms(write.not_before),
                "idempotency_key": None if key else str(write.number),
            }
            for write in writes
        ]
        ids = self._ask(job, lambda client, *name: client.trigger_many(*name, triggers, idempotency_key=key))
        self.writes += [
            write._replace(acknowledged_at=wall_ms(), run_id=run_id) for write, run_id in zip(writes, ids, strict=True)
        ]
        return ids

    def _short_fan_out(self, job):
        self.fan_out(job.partition("/")[0], self._random.randint(0, 6))

    def fan_out(self, app, items):
        self._task(f"{app}/list", "fan-out", str(items))

    def _timer(self, job):
        timer = f"order:{next(self._numbers)}"
        due = self._set(job, timer, "timer", TIMER_MS)
        for step in next(self._stories):
            if step == "wait":
                time.sleep(min(max(due - self.rig.now() + self._random.uniform(-60, 20), 0), TIMER_MS) / 1000)
            elif step == "cancel":
                self._cancel(job, timer)
            else:
                self._set(
                    job, timer, "move", 200 if step == "advance" else TIMER_MS + 500, only_move=step != "set again"
                )

    def _set(self, job, timer, kind, delay_ms, *, only_move=False):
        """Each setting has params of its own, so a start shows which one it followed. Returns about when it is due."""
        write = Write(kind, job, next(self._numbers), wall_ms(), 0, timer=timer)
        due, confirmed = self.rig.now() + delay_ms, []
        when = self._random.choice([{"at": from_ms(due)}, {"after": timedelta(milliseconds=delay_ms)}])

        def request(client, *name):
            try:
                (run,) = client.trigger(
                    *name, write.params, timer=timer, only_move=only_move, idempotency_key=str(write.number), **when
                )
            except NotFound:
                if only_move:
                    return None
                raise
            confirmed.append(to_ms(run.due_at))
            return run.id

        run_id = self._ask(job, request)
        not_before = due if "at" in when or run_id is None else confirmed[0]
        kind = "too late" if run_id is None else kind
        self.writes.append(write._replace(kind=kind, acknowledged_at=wall_ms(), run_id=run_id, not_before=not_before))
        return due

    def _cancel(self, job, timer):
        """Every try has the same key, or one that follows a lost answer would be told that there is no such timer."""
        number, asked_at = next(self._numbers), wall_ms()

        def request(client, *name):
            try:
                client.request(NoneType, "DELETE", timer_path(*name, timer), headers=client.key_header(str(number)))
            except NotFound:
                return "too late"
            return "cancel"

        kind = self._ask(job, request)
        self.writes.append(Write(kind, job, number, asked_at, wall_ms(), timer=timer))

    def _keep_limits_busy(self, beside):
        """A job gets more triggers once its latest have begun to start, so some always wait and few pile up."""
        fresh = self.rig.record.read().starts[self._starts_seen :]
        self._starts_seen += len(fresh)
        self._started.update(start.run for start in fresh)
        for name, size in TOP_UPS.items():
            job = f"{beside.partition('/')[0]}/{name}"
            at, ids = self._top_ups.get(job, (0, ()))
            if self._started.intersection(ids) or wall_ms() > at + TOP_UP_ANYWAY_MS:
                self._top_ups[job] = wall_ms(), self._batch(job, size)

    def lift_limits(self, names):
        """So that what waits for them can end."""
        for job in self.rig.jobs:
            if job.partition("/")[2] in names:
                self.lifted_at[job] = wall_ms()
                body = JobBody(**load.definition(job) | {"max_concurrent": None, "rate": None, "lock": None})
                self.rig.ask(lambda client, job=job, body=body: client.put_job(*job.split("/"), body))
