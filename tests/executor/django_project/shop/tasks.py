import os
import sys
import time
from decimal import Decimal
from pathlib import Path

import django
from django.db import connection
from django.dispatch import receiver

if django.VERSION >= (6,):
    from django.tasks import signals, task
else:
    from django_tasks import signals, task


@receiver([signals.task_enqueued, signals.task_started, signals.task_finished])
def record(task_result, **_):
    connection.ensure_connection()  # which Django refuses on an event loop
    with Path(os.environ["SCRATCH"], f"signals-{task_result.id}").open("a") as file:
        print(task_result.status, file=file)


@task
def echo(*args, **kwargs):
    return [args, kwargs]


@task
def same(value):
    return value


@task(takes_context=True)
async def divide(context, a, b):
    return [context.task_result.id, a / b]


@task(takes_context=True)
def flaky(context):
    if context.attempt < 3:
        raise ConnectionError(f"attempt {context.attempt}")
    return [context.task_result.id, len(context.task_result.errors)]


@task
def refuse(text):
    print(text)
    raise ValueError(text)


@task
def misbehave(how):
    return sys.exit() if how == "exit" else {"nan": float("nan"), "decimal": Decimal(1)}[how]


@task
def linger():
    time.sleep(600)
