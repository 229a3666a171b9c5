"""The calls for triggers, timers and results."""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from itertools import islice
from types import NoneType

from tickwheel.client.connection import Connection, job_path, timer_path
from tickwheel.errors import NotFound
from tickwheel.model.adapter import Adapter
from tickwheel.model.documents import MAX_PAGE, Page, Runs, validate
from tickwheel.model.runs import RunInfo
from tickwheel.model.tasks import FireStatus, RunIds, ShardResult, TimerInfo, Trigger, Triggers
from tickwheel.spans import span_header

_TRIGGER, _TRIGGERS = Adapter(Trigger), Adapter(Triggers)


class TriggerCalls(Connection):
    def trigger(
        self,
        app: str,
        job: str,
        params: str | None = None,
        *,
        executor: str | None = None,
        at: datetime | None = None,
        after: timedelta | str | None = None,
        timer: str | None = None,
        only_move: bool = False,
        idempotency_key: str | None = None,
    ) -> list[RunInfo]:
        """Fire the job, now or later. Calls with the same key make one fire.

        The same `timer` again moves it. With `only_move`, it raises `NotFound` if there is none to move.
        """
        body = validate(_TRIGGER, {"params": params, "executor": executor, "at": at, "after": after, "timer": timer})
        path, query = f"{job_path(app, job)}/trigger", {"only_move": only_move or None}
        headers = self.key_header(idempotency_key or uuid.uuid4().hex) | span_header()
        return self.request(Runs, "POST", path, query, body, headers=headers, repeatable=True).runs

    def trigger_many(
        self, app: str, job: str, triggers: Iterable[Mapping[str, object]], *, idempotency_key: str | None = None
    ) -> list[int]:
        """Each has the fields of `trigger`. All are stored, or none. Returns the id of each one's first run."""
        body = validate(_TRIGGERS, {"triggers": list(triggers)})
        headers = self.key_header(idempotency_key or uuid.uuid4().hex) | span_header()
        return self.request(
            RunIds, "POST", f"{job_path(app, job)}/triggers", None, body, headers=headers, repeatable=True
        ).ids

    def timers(self, app: str, job: str, *, prefix: str | None = None, limit: int | None = None) -> Iterator[TimerInfo]:
        """Those that have not started, earliest first."""
        page = min(limit or MAX_PAGE, MAX_PAGE)
        return islice(self.items(Page[TimerInfo], f"{job_path(app, job)}/timers", prefix=prefix, limit=page), limit)

    def timer(self, app: str, job: str, timer: str) -> TimerInfo:
        return self.request(TimerInfo, "GET", timer_path(app, job, timer))

    def cancel(self, app: str, job: str, timer: str) -> bool:
        """True if the timer had not started, and now never will."""
        headers = self.key_header(uuid.uuid4().hex)
        try:
            self.request(NoneType, "DELETE", timer_path(app, job, timer), headers=headers, repeatable=True)
        except NotFound:
            self.request(dict, "GET", job_path(app, job))  # a wrong name must not pass for a late cancel
            return False
        return True

    def result(self, run_id: int, *, wait_seconds: float = 0) -> FireStatus:
        """How far the run's fire has come. It answers as soon as the fire has ended, or else after so long."""
        return self.request(FireStatus, "GET", f"/runs/{run_id:d}/result", {"wait": wait_seconds})

    def results(self, run_id: int, job: str | None = None, *, failed: bool = False) -> Iterator[ShardResult]:
        """Each shard of the run's fire, or of the fire of `job` that it follows."""
        return self.items(Page[ShardResult], f"/runs/{run_id:d}/results", job=job, failed=failed, limit=MAX_PAGE)
