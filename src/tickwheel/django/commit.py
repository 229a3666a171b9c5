"""Triggers that wait until the database's transaction has committed."""

import copy
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, Protocol, TypeVar, Unpack, overload

from django.db import transaction
from django.dispatch import Signal

from tickwheel.errors import Conflict, Invalid
from tickwheel.executor.tasks import Handle, Task, Time, TriggerOptions, When, remote_of, trigger_fields
from tickwheel.model.adapter import Adapter
from tickwheel.model.documents import validate
from tickwheel.model.tasks import MAX_BATCH, KeyedTrigger, timer_name

T = TypeVar("T")
A = TypeVar("A")
R = TypeVar("R")

_TRIGGER = Adapter(KeyedTrigger)

trigger_failed = Signal()
"""Sent with `pending` and `error` when a call fails after the commit."""


class DjangoTask(Protocol):
    @property
    def module_path(self) -> str: ...


class Pending(Generic[T]):
    """A call that is made after the commit."""

    def __init__(self, job: str, method: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.job = job
        self.action = method.__name__
        self.args, self.kwargs = copy.deepcopy((args, kwargs))  # the caller may change them before the commit
        self._method = method
        self._answer: list[T] = []
        self._error: Exception | None = None

    def __repr__(self) -> str:
        arguments = [*map(repr, self.args), *(f"{name}={value!r}" for name, value in self.kwargs.items())]
        return f"{self.job}.{self.action}({', '.join(arguments)})"

    def get(self) -> T:
        """After the commit: what the call returned. Raises what it raised."""
        if self._answer:
            return self._answer[0]
        raise self._error or Conflict(f"{self.job}.{self.action} was not called: the transaction has not committed")

    def send(self) -> T:
        """Make the call now, such as again after it has failed."""
        self._answer = [self._method(*self.args, **self.kwargs)]
        return self._answer[0]

    def _after_commit(self) -> None:
        """Raises nothing: Django would drop the transaction's other callbacks, with the triggers among them."""
        try:
            self.send()
        except Exception as error:
            self._error = error
            log = logging.getLogger("tickwheel.django")
            log.exception("the transaction has committed, but %r failed", self)
            trigger_failed.send_robust(Pending, pending=self, error=error)


class _AfterCommit:
    def __init__(self, task: Any, job: str, using: str | None) -> None:
        self._task = task
        self._job = job
        self._using = using

    def _later(self, method: Callable[..., T], /, *args: Any, **kwargs: Any) -> Pending[T]:
        pending = Pending(self._job, method, args, kwargs)
        transaction.on_commit(pending._after_commit, using=self._using)
        return pending


class Triggers(_AfterCommit, Generic[A, R]):
    """For a function that `@jobs.task` or `@jobs.job` has declared. Bad params and options raise at once."""

    def trigger(self, params: A | None = None, **options: Unpack[TriggerOptions]) -> Pending[Handle[R]]:
        self._check([params], trigger_fields(options, TriggerOptions))
        return self._later(self._task.trigger, params, **options)

    def trigger_many(self, params: Iterable[A], **options: Unpack[When]) -> Pending[Sequence[Handle[R]]]:
        if isinstance(params, str | bytes | dict):
            raise Invalid(f"trigger_many takes a list with the params of each trigger, not a {type(params).__name__}")
        listed = list(params)
        self._check(listed, trigger_fields(options, When))
        return self._later(self._task.trigger_many, listed, **options)

    def move(self, timer: str, params: A | None = None, **options: Unpack[Time]) -> Pending[bool]:
        self._check([params], {**trigger_fields(options, Time), "timer": timer})
        return self._later(self._task.move, timer, params, **options)

    def cancel(self, timer: str) -> Pending[bool]:
        return self._later(self._task.cancel, timer_name(timer))

    def _check(self, params: Sequence[A | None], fields: dict[str, Any]) -> None:
        """By the server's own rules, while the caller can still roll back."""
        if len(params) > MAX_BATCH:
            raise Invalid(f"{len(params):,} triggers are more than the limit of {MAX_BATCH:,}; send them in parts")
        remote = remote_of(self._task)
        for each in params:
            validate(_TRIGGER, {"params": None if each is None else remote.text_of(each), **fields})


class Enqueues(_AfterCommit):
    """For a task of Django's Tasks framework, on any backend."""

    def enqueue(self, /, *args: Any, **kwargs: Any) -> Pending[Any]:
        from tickwheel.django.backend.framework import normalize_json

        args, kwargs = normalize_json(args), normalize_json(kwargs)
        if params_of := getattr(self._task.get_backend(), "params_of", None):
            validate(_TRIGGER, {"params": params_of(self._task, args, kwargs)})
        return self._later(self._task.enqueue, *args, **kwargs)


@overload
def on_commit(task: Task[A, R], *, using: str | None = None) -> Triggers[A, R]: ...
@overload
def on_commit(task: DjangoTask, *, using: str | None = None) -> Enqueues: ...
def on_commit(task: Any, *, using: str | None = None) -> Triggers[Any, Any] | Enqueues:
    """The task's methods, put off until the transaction on the database `using` has committed.

    After a rollback the call is never made, and outside a transaction it is made at once. A failure is logged and sent
    as `trigger_failed`, and `get()` raises it.
    """
    if hasattr(task, "job_name"):
        return Triggers(task, task.job_name, using)
    if hasattr(task, "enqueue"):
        return Enqueues(task, task.module_path, using)
    raise Invalid(f"on_commit takes a task, as in on_commit(send_receipt).trigger(params), not {task!r}")
