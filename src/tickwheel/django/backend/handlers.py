"""A Django task as a handler, with the framework's context and signals."""

import inspect
import os
import traceback
from collections.abc import Callable
from typing import Any

from asgiref.sync import sync_to_async
from django.utils import timezone

from tickwheel.django.backend.framework import Task, TaskContext, TaskError, TaskResultStatus, normalize_json, signals
from tickwheel.django.backend.results import (
    attempts_of,
    class_path,
    new_result,
    raised_line,
    read_call,
    result_of_runs,
    update,
)
from tickwheel.errors import Fail, Invalid, TickwheelError
from tickwheel.executor import Run
from tickwheel.executor.values import to_json
from tickwheel.model.values import MAX_RESULT_CHARS


def handler_of(task: Task) -> Callable[[Run], Any]:
    def call(run: Run) -> Any:
        attempt = Attempt(task, run)
        try:
            value = _storable(attempt.call())
        except BaseException as error:
            attempt.failed(error)
            raise
        return attempt.succeeded(value)

    async def call_async(run: Run) -> Any:
        # Receivers of the signals may use the ORM, which Django forbids on an event loop.
        attempt = await sync_to_async(Attempt)(task, run)
        try:
            value = _storable(await attempt.call())
        except GeneratorExit:
            raise
        except BaseException as error:
            await sync_to_async(attempt.failed)(error)
            raise
        return await sync_to_async(attempt.succeeded)(value)

    return call_async if inspect.iscoroutinefunction(task.func) else call


class Attempt:
    """One run of a task. Making it sends `task_started`."""

    def __init__(self, task: Task, run: Run) -> None:
        try:
            call = read_call(run.params)
        except Invalid as error:
            raise Fail(str(error)) from None
        self._run = run
        self._sender = type(task.get_backend())
        self._result = result = new_result(task, call, run.id)
        if run.attempt > 1:
            try:
                earlier = [each for each in attempts_of(run.id) if each.attempt < run.attempt]
                self._result = result = result_of_runs(task, call, earlier) if earlier else result
            except TickwheelError as error:  # the task itself needs no server
                run.log.warning("the task's context lacks its earlier attempts, and has this run's id: %s", error)
        now = timezone.now()
        update(result, status=TaskResultStatus.RUNNING, started_at=result.started_at or now, last_attempted_at=now)
        unknown = [""] * (run.attempt - 1 - len(result.worker_ids))  # `context.attempt` is the length of this list
        update(result, finished_at=None, worker_ids=[*result.worker_ids, *unknown, os.uname().nodename])
        signals.task_started.send_robust(self._sender, task_result=result)

    def call(self) -> Any:
        result = self._result
        context = [TaskContext(task_result=result)] if result.task.takes_context else []
        return result.task.func(*context, *result.args, **result.kwargs)

    def succeeded(self, value: Any) -> Any:
        update(self._result, status=TaskResultStatus.SUCCESSFUL, finished_at=timezone.now(), _return_value=value)
        signals.task_finished.send_robust(self._sender, task_result=self._result)
        return value

    def failed(self, error: BaseException) -> None:
        """Call it while the error is being handled: receivers look at `sys.exc_info()`."""
        text = "".join(traceback.format_exception(error))
        self._result.errors.append(TaskError(exception_class_path=class_path(type(error)), traceback=text))
        update(self._result, status=TaskResultStatus.FAILED, finished_at=timezone.now())
        signals.task_finished.send_robust(self._sender, task_result=self._result)
        self._run._context.write(raised_line(self._run.key, error))
        if isinstance(error, SystemExit) and not error.code:  # a success for a handler, but a failure for Django
            raise Fail("the task called sys.exit()") from error


def _storable(value: object) -> Any:
    """For Django, a task whose return value cannot be stored has failed."""
    value = normalize_json(value)
    try:
        if len(to_json(value)) > MAX_RESULT_CHARS:
            raise Invalid(f"it is longer than {MAX_RESULT_CHARS:,} characters as JSON")
    except Invalid as error:
        raise Fail(f"the task's return value was not stored, as {error}") from None
    return value
