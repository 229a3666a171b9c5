"""A real Django project: its executor under `manage.py`, and its web process."""

import json
import re
import socket

import django
import pytest

from tests.executor.harness import HERE
from tests.executor.test_manual import blocks, commands
from tests.support.waiting import wait_for

PROJECT = {"cwd": HERE / "django_project", "DJANGO_SETTINGS_MODULE": "settings"}


@pytest.fixture
def executor(app, launch):
    program = launch("-m", "django", "tickwheel_executor", "--stop-grace", "10ms", **PROJECT, **app.env)
    program.says("connected to")
    wait_for(lambda: list(app.client.jobs(app.name)))
    return program


def test_each_apps_jobs_run_in_workers_and_triggers_wait_for_the_commit(app, launch, executor):
    assert app.ended(app.trigger("digest")).result == "sent"
    for _ in range(2):
        assert app.ended(app.trigger("connect")).result == {"stale": False, "parent": executor.pid}
    assert launch("web.py", "commits", **PROJECT, **app.env).wait() == 0
    assert executor.stop() == 0


def test_a_trigger_that_fails_after_the_commit_is_reported(launch):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        web = launch("web.py", "commits_with_no_server", **PROJECT, TICKWHEEL_SERVER=url)
        assert web.wait() == 0
    assert "has committed, but note.trigger(Note(text='first')) failed" in web.output
    assert "has committed, but shop.tasks.echo.enqueue('second') failed" in web.output


def test_djangos_tasks(app, launch, executor):
    steps = ("return_values", "async_tasks", "errors", "run_after", "refusals")
    assert launch("web.py", *steps, **PROJECT, **app.env).wait() == 0
    assert launch("web.py", "run_after", **PROJECT, **app.env, MORE_SETTINGS='{"USE_TZ": false}').wait() == 0


def test_check_needs_no_server_and_names_each_mistake(launch):
    assert launch("-m", "django", "check", **PROJECT).wait() == 0
    backend = {"BACKEND": "tickwheel.django.backend.TickwheelBackend", "OPTIONS": {"JOBS": {"shop.tasks.eco": {}}}}
    settings = {"TICKWHEEL": {"APP": "shop", "TOKEN": 1234}, "TASKS": {"default": backend}}
    check = launch("-m", "django", "check", **PROJECT, DIGEST_CRON="0 25 * * *", MORE_SETTINGS=json.dumps(settings))
    assert check.wait() == 1
    for text in ("token: write it as text", "digest", "hour '25'", "names 'shop.tasks.eco'"):
        assert text in check.output
    check = launch("-m", "django", "check", **PROJECT, MORE_SETTINGS='{"TICKWHEEL": {"app": "shop"}}')
    check.says("the setting TICKWHEEL has no key 'app'; it has APP")


def test_the_manual_in_a_new_project(launch, tmp_path):
    assert launch("-m", "django", "startproject", "mysite", ".", cwd=tmp_path).wait() == 0
    (tmp_path / "shop").mkdir()
    calls = []
    for block in blocks("docs/django.md", "python"):
        if path := re.match(r"# (\S+\.py)\n", block):
            with (tmp_path / path[1]).open("a") as file:
                file.write(block if django.VERSION >= (6,) else block.replace("django.tasks", "django_tasks"))
        else:
            calls.append(block)
    assert launch("manage.py", "migrate", cwd=tmp_path).wait() == 0
    dev = launch("-m", "tickwheel", *next(commands("docs/django.md")), "--port", "0", cwd=tmp_path)
    dev.says("of count_users succeeded: 0 users")
    env = dict(re.findall(r"(TICKWHEEL_SERVER|TICKWHEEL_TOKEN)=(\S+)", dev.output))
    assert launch("manage.py", "shell", "-c", "\n".join(calls), cwd=tmp_path, **env).wait() == 0
    dev.says("of welcome succeeded: welcomed ada").says("of shop.tasks.add succeeded: 3")
    assert dev.stop() == 0
