"""Records what the code under test triggers, in place of sending it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial
from itertools import count
from typing import Any, TypeVar, cast

from tickwheel.client import DEFAULT_SERVER
from tickwheel.client.tasks import TaskCalls
from tickwheel.errors import Invalid
from tickwheel.executor.server import Server
from tickwheel.executor.tasks import Task, remote_of
from tickwheel.model.adapter import Adapter
from tickwheel.model.documents import validate
from tickwheel.model.tasks import FireStatus, KeyedTrigger

A = TypeVar("A")

_TRIGGER = Adapter(KeyedTrigger)
_NO_RESULT = "a trigger that a test has captured does not run, so it has no result; use testing.call"


@dataclass(frozen=True)
class Triggered:
    app: str
    job: str
    params: str | None = None
    at: datetime | None = None
    after: timedelta | None = None
    timer: str | None = None
    idempotency_key: str | None = None
    id: int = field(default=0, compare=False)


class Triggers(list[Triggered]):
    """Oldest first. As on a server, a timer that is set again is moved, and one that is cancelled is gone."""

    def params_of(self, task: Task[A, Any]) -> list[A]:
        """What its handler would be given for each: typed params, or else the text."""
        remote = remote_of(task)
        read, own = remote.read_params or str, remote.declaration.get("params", "")
        found = (each for each in self if (each.app, each.job) == (remote.server.app, remote.job_name))
        return [cast(A, read(own if each.params is None else each.params)) for each in found]


@contextmanager
def capture() -> Iterator[Triggers]:
    """Within it, in any thread, declared functions send nothing to a server. No handler runs."""
    triggers, before = Triggers(), Server.stand_in
    Server.stand_in = partial(_Recorder, triggers, count(1), {})
    try:
        yield triggers
    finally:
        Server.stand_in = before


class _Recorder(TaskCalls):
    def __init__(self, made: Triggers, ids: Iterator[int], known: dict[object, list[int]], app: str) -> None:
        super().__init__(DEFAULT_SERVER, "", app)
        self._made = made
        self._ids = ids
        self._known = known

    def trigger(self, job: str, triggers: list[bytes], key: str | None = None) -> list[int]:
        asked = [validate(_TRIGGER, json.loads(each)) for each in triggers]
        if key is None or (self._app, job, key) not in self._known:
            self._known[self._app, job, key] = [self._record(job, each) for each in asked]
        return self._known[self._app, job, key]

    def move(self, job: str, trigger: bytes) -> bool:
        return self._timer(job, json.loads(trigger)["timer"]) is not None and bool(self.trigger(job, [trigger]))

    def cancel(self, job: str, timer: str) -> bool:
        if (index := self._timer(job, timer)) is not None:
            del self._made[index]
        return index is not None

    def wait(self, run_id: int, seconds: float | None) -> FireStatus:
        raise Invalid(_NO_RESULT)

    def _send(self, *args: object, **kwargs: object) -> bytes:
        raise Invalid(_NO_RESULT)

    def _record(self, job: str, asked: KeyedTrigger) -> int:
        key = asked.idempotency_key
        if key is not None and (self._app, job, key) in self._known:
            return self._known[self._app, job, key][0]
        new = Triggered(self._app, job, asked.params, asked.at, asked.after, asked.timer, key, next(self._ids))
        if asked.timer is None or (index := self._timer(job, asked.timer)) is None:
            self._made.append(new)
        else:
            old = self._made[index]
            new = self._made[index] = replace(new, id=old.id, params=old.params if new.params is None else new.params)
        self._known[self._app, job, key] = [new.id]
        return new.id

    def _timer(self, job: str, name: str) -> int | None:
        wanted = self._app, job, name
        return next(
            (index for index, each in enumerate(self._made) if (each.app, each.job, each.timer) == wanted), None
        )
