"""Declares Django's tasks as jobs, and enqueues them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from types import ModuleType
from typing import Any, NamedTuple

from asgiref.sync import sync_to_async
from django.apps import apps
from django.core import checks
from django.core.exceptions import ImproperlyConfigured

from tickwheel.django.backend.framework import (
    BaseTaskBackend,
    InvalidTask,
    Task,
    TaskResult,
    TaskResultDoesNotExist,
    normalize_json,
    signals,
)
from tickwheel.django.backend.handlers import handler_of
from tickwheel.django.backend.results import Call, attempts_of, aware, new_result, read_call, result_of_runs
from tickwheel.django.project import get_executor, refuse_unknown_keys
from tickwheel.errors import Invalid, NotFound
from tickwheel.executor.tasks import remote_of


class Declared(NamedTuple):
    task: Task
    job: Any
    """What `executor.task` gave back."""


_declared: dict[str, Declared] = {}
"""By the name of the job, which is the task's `module_path`."""

_NOT_FOR_TASKS = ("shards", "for_each", "depends_on", "params")


class TickwheelBackend(BaseTaskBackend):
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = False
    is_tickwheel = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        where = f'TASKS["{alias}"]["OPTIONS"]'
        refuse_unknown_keys(where, self.options, ["DEFAULTS", "JOBS"])
        self._defaults: Mapping[str, Any] = self.options.get("DEFAULTS", {})
        self._jobs: Mapping[str, Mapping[str, Any]] = self.options.get("JOBS", {})
        entries = self._jobs.values() if isinstance(self._jobs, Mapping) else [None]
        if not all(isinstance(fields, Mapping) for fields in (self._defaults, *entries)):
            raise ImproperlyConfigured(f"{where}: DEFAULTS is a dict of job fields, and JOBS a dict of such dicts")

    def job_fields(self, task: Task) -> dict[str, Any]:
        fields = {**self._defaults, **self._jobs.get(task.module_path, {})}
        if taken := fields.keys() & _NOT_FOR_TASKS:
            raise Invalid(f"the job of a Django task takes no {min(taken)}; declare one with @jobs.job for that")
        return fields

    def enqueue(self, task: Task, args: Sequence[Any], kwargs: Mapping[str, Any]) -> TaskResult:
        job, call = self._prepare(task, args, kwargs)
        return self._enqueued(task, call, job.trigger(call.as_params(), at=call.run_after).id)

    async def aenqueue(self, task: Task, args: Sequence[Any], kwargs: Mapping[str, Any]) -> TaskResult:
        job, call = self._prepare(task, args, kwargs)
        handle = await job.atrigger(call.as_params(), at=call.run_after)
        return await sync_to_async(self._enqueued)(task, call, handle.id)

    def params_of(self, task: Task, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        """What `enqueue` would send. Raises what it would before that."""
        job, call = self._prepare(task, args, kwargs)
        return remote_of(job).text_of(call.as_params())

    def _prepare(self, task: Task, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, Call]:
        self.validate_task(task)
        get_executor()  # says so if the app is not installed
        if task.module_path not in _declared:
            raise InvalidTask(
                f"no executor would have {task.module_path}. Declare it for this backend in an installed app's "
                'tasks.py, import it there, or add its module to TICKWHEEL["MODULES"]'
            )
        run_after = None if task.run_after is None else aware(task.run_after)
        call = Call(normalize_json(args), normalize_json(kwargs), datetime.now(UTC), run_after, task.queue_name)
        return _declared[task.module_path].job, call

    def _enqueued(self, task: Task, call: Call, run_id: int) -> TaskResult:
        result = new_result(task, call, run_id)
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult:
        executor = get_executor()
        missing = TaskResultDoesNotExist(result_id)
        if not re.fullmatch(r"[0-9]{1,18}", str(result_id)):
            raise missing
        try:
            runs = attempts_of(int(result_id))
            if runs[0].app != executor.app or runs[0].job not in _declared:
                raise missing
            try:
                call = read_call(runs[0].params)
            except Invalid:  # somebody triggered the job by hand, and the run's error says what was wrong
                call = Call()
            return result_of_runs(_declared[runs[0].job].task, call, runs)
        except NotFound:
            raise missing from None

    async def aget_result(self, result_id: str) -> TaskResult:
        """Not in the one thread that the ORM's async calls share."""
        return await sync_to_async(self.get_result, thread_sensitive=False)(result_id)

    def check(self, **kwargs: Any) -> Iterator[checks.CheckMessage]:
        if not apps.is_installed("tickwheel.django"):
            yield checks.Error('the task backend needs "tickwheel.django" in INSTALLED_APPS', id="tickwheel.E003")
            return
        for name in sorted(self._jobs.keys() - _declared.keys()):
            message = f"JOBS of the task backend {self.alias!r} names {name!r}, but there is no such task"
            yield checks.Error(message, hint="Write its whole path, such as shop.tasks.send.", id="tickwheel.E004")


def declare_tasks_of(module: ModuleType) -> None:
    for task in list(vars(module).values()):
        if issubclass(type(task), Task) and task.module_path not in _declared:
            backend = task.get_backend()
            if isinstance(backend, TickwheelBackend):
                declare = get_executor().task(task.module_path, **backend.job_fields(task))
                _declared[task.module_path] = Declared(task, declare(handler_of(task)))
