"""What the project's web process does. `python web.py NAME...` calls those functions, which assert what they see."""

# ruff: noqa: E402  (models can be imported only once Django is set up)

import asyncio
import os
import sys
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from unittest import TestCase

import django

django.setup()

from django.db import transaction
from django.utils import timezone
from shop import tasks
from shop.jobs import Note, note

from tickwheel import testing
from tickwheel.client import Client
from tickwheel.client import tasks as client_tasks
from tickwheel.django import executor, on_commit, trigger_failed
from tickwheel.django.backend.framework import InvalidTask, TaskResultDoesNotExist
from tickwheel.errors import Conflict, Invalid, RunFailed, Unavailable

raises = TestCase().assertRaisesRegex


def until(result, *statuses):
    while result.refresh() or result.status not in statuses:
        time.sleep(0.01)
    return result


def finished(result):
    return until(result, "SUCCESSFUL", "FAILED")


def signals_of(result):
    return sorted(Path(os.environ["SCRATCH"], f"signals-{result.id}").read_text().split())


def triggered(job):
    return sorted(run.params for run in Client().runs(executor.app, job))


def commits():
    with transaction.atomic():
        params = Note("committed")
        pending = on_commit(note).trigger(params)
        params.text = "changed afterwards"
        enqueued = on_commit(tasks.echo).enqueue(1, using="a keyword of the task")
        with suppress(KeyError), transaction.atomic():
            on_commit(note).trigger(Note("savepoint"))
            raise KeyError
        with raises(Conflict, "has not committed"):
            pending.get()
        with raises(Invalid, "65536"):
            on_commit(tasks.echo).enqueue("x" * 70_000)
        with raises(Invalid, "soon"):
            on_commit(note).trigger(Note("bad option"), after="soon")
        with raises(Invalid, "txet"):
            on_commit(note).trigger({"txet": "bad params"})
        assert triggered("note") == []
    assert pending.get().result() == "committed"
    assert finished(enqueued.get()).return_value == [[1], {"using": "a keyword of the task"}]

    note.trigger(Note("timer"), after="1h", timer="t")
    with suppress(KeyError), transaction.atomic(using="other"):
        on_commit(note, using="other").trigger(Note("rolled back"))
        on_commit(note, using="other").cancel("t")
        (outside,) = on_commit(note).trigger_many(Note(text) for text in ["outside"]).get()
        raise KeyError
    assert outside.result() == "outside"
    assert triggered("note") == ['{"text":"committed"}', '{"text":"outside"}']
    assert on_commit(note).move("t", after="2h").get() is True
    assert on_commit(note).cancel("t").get() is True


def commits_with_no_server():
    client_tasks.KEEP_TRYING_SECONDS = 0
    heard, later = [], []
    trigger_failed.connect(lambda pending, error, **_: heard.append((pending, type(error))), weak=False)
    with transaction.atomic():
        first, second = on_commit(note).trigger(Note("first")), on_commit(tasks.echo).enqueue("second")
        transaction.on_commit(lambda: later.append("called"))
    assert heard == [(first, Unavailable), (second, Unavailable)]
    assert later == ["called"]
    with raises(Unavailable, "cannot reach"):
        first.get()
    with testing.capture() as triggers:
        first.send()
        with raises(Invalid, "captured"):
            second.send().refresh()
    assert [each.job for each in triggers] == ["note", "shop.tasks.echo"]


def return_values():
    before = timezone.now()
    result = tasks.echo.using(queue_name="mail").enqueue("é\0", (1, 2), path="os.system")
    assert (result.status, result.args) == ("READY", ["é\0", [1, 2]])
    found = finished(tasks.echo.get_result(result.id))
    assert found.return_value == [["é\0", [1, 2]], {"path": "os.system"}]
    assert (found.id, found.kwargs, found.task.queue_name) == (result.id, {"path": "os.system"}, "mail")
    assert before <= found.enqueued_at and found.started_at <= found.finished_at
    assert (found.attempts, found.errors) == (1, [])
    assert signals_of(result) == ["READY", "RUNNING", "SUCCESSFUL"]
    for value in (None, "", "text", "12", 0, "long " * 2000):
        assert finished(tasks.same.enqueue(value)).return_value == value


def async_tasks():
    async def enqueue():
        return await tasks.divide.aget_result((await tasks.divide.aenqueue(6, b=3)).id)

    result = finished(asyncio.run(enqueue()))
    assert result.return_value == [result.id, 2]
    failed = finished(tasks.divide.enqueue(1, 0))
    assert [error.exception_class for error in failed.errors] == [ZeroDivisionError]
    assert signals_of(failed) == ["FAILED", "READY", "RUNNING"]


def errors():
    result = finished(tasks.flaky.enqueue())
    assert (result.return_value, result.attempts) == ([result.id, 2], 3)
    assert [error.exception_class for error in result.errors] == [ConnectionError] * 2
    assert result.errors[1].traceback.startswith("Traceback")
    assert result.errors[1].traceback.endswith("ConnectionError: attempt 2\n")
    refused = finished(tasks.refuse.enqueue("Task 1-2-3-0 raised this.Error\n"))
    assert (refused.status, refused.errors[0].exception_class) == ("FAILED", ValueError)
    for how, text in {"exit": "sys.exit()", "nan": "was not stored", "decimal": "Unsupported type"}.items():
        result = finished(tasks.misbehave.enqueue(how))
        assert result.status == "FAILED" and text in result.errors[0].traceback
    result = until(tasks.linger.enqueue(), "RUNNING")
    Client().kill(int(result.id))
    (error,) = finished(result).errors
    assert error.exception_class is RunFailed and "ended as killed" in error.traceback


def run_after():
    when = timezone.now().replace(microsecond=0) + timedelta(hours=1)
    result = tasks.same.get_result(tasks.same.using(run_after=when).enqueue("later").id)
    assert (result.status, result.args, result.task.run_after) == ("READY", ["later"], when)
    assert Client().run(int(result.id)).due_at == (when if when.tzinfo else timezone.make_aware(when))
    soon = timezone.now() + timedelta(milliseconds=100)
    result = finished(tasks.same.using(run_after=soon).enqueue("soon"))
    assert (result.return_value, result.args) == ("soon", ["soon"])
    assert result.finished_at >= soon - timedelta(milliseconds=1)


def undeclared():
    pass


def refusals():
    with raises(InvalidTask, "no executor would have __main__.undeclared"):
        tasks.task(undeclared).enqueue()
    with raises(InvalidTask, "priority"):
        tasks.echo.using(priority=1)
    with raises(Invalid, "JSON"):
        tasks.echo.enqueue(float("nan"))
    for result_id in ("", "../apps", "9" * 18, "9" * 30, str(note.trigger(Note("no Django task")).id)):
        with raises(TaskResultDoesNotExist, ""):
            tasks.echo.get_result(result_id)
    (run,) = Client().trigger(executor.app, "shop.tasks.echo", '{"func": "os.getpid"}')
    assert "unknown field `func`" in finished(tasks.echo.get_result(str(run.id))).errors[0].traceback


for name in sys.argv[1:]:
    globals()[name]()
