import os
import signal

import pytest

from tests.executor.harness import alive
from tests.support.waiting import wait_for

QUICK = ("sample:executor", "--stop-grace", "300ms")


def test_plain_handlers_run_in_a_reused_worker_process(app):
    executor = app.executor("sample:executor", "--processes", "1")
    pids = {int(app.run("pid").message) for _ in range(3)}
    assert len(pids) == 1
    assert pids <= set(executor.family())


@pytest.mark.parametrize("how", ["spin", "c", "return"])
def test_a_killed_run_is_reported_only_when_its_process_and_all_children_are_dead(app, how):
    app.executor(*QUICK)
    run = app.start("stubborn", how)
    pids = app.pids(run)
    assert len(pids) == 4 and all(map(alive, pids))
    app.client.kill(run)
    assert app.ended(run).state == "killed"
    assert not any(map(alive, pids))
    assert app.run("pid").state == "succeeded"


def test_a_timeout_first_sets_cancelled(app):
    app.executor("sample:executor", "--stop-grace", "1h")
    assert "saw cancelled" in app.time_out("gated", "never").message
    assert "saw cancelled" in app.time_out("gated_thread", "never").message
    assert "CancelledError" in app.time_out("gated_async", "never").message


def test_a_timeout_ends_what_ignores_it(app):
    app.executor(*QUICK)
    assert not any(map(alive, app.pids(app.time_out("stubborn", "spin").id)))


def test_a_thread_that_goes_on_is_not_reported_as_stopped(app, tmp_path):
    app.executor("sample:executor", "--stop-grace", "0")
    run = app.start("deaf_thread", "gate")
    app.pids(run)
    app.client.kill(run)
    wait_for(lambda: (tmp_path / "told").exists() and len((tmp_path / "told").read_text()) > 50)
    assert app.client.run(run).state == "running"
    (tmp_path / "gate").touch()
    assert app.ended(run).state == "killed"


def test_a_crash_or_lack_of_memory_fails_that_run_alone(app, tmp_path):
    app.executor("sample:executor", "--worker-memory-mb", "400")
    bystander = app.start("gated", "gate")
    app.pids(bystander)
    for how, words in {"segv": "SIGSEGV", "exit": "code 7", "killed": "SIGKILL", "memory": "MemoryError"}.items():
        run = app.run("crash", how)
        assert run.state == "failed" and words in run.message
        assert "last words" in app.log(run.id)
    (tmp_path / "gate").touch()
    assert app.ended(bystander).state == "succeeded"


def test_no_process_outlives_an_executor_that_is_killed(app):
    executor = app.executor("sample:executor", "--allow", "shell")
    script = {"language": "shell", "source": "sleep 600 & echo pids: $$ $!; wait"}
    pids = app.pids(app.start("stubborn", "c")) + app.pids(app.start("script", script=script)) + executor.family()
    os.kill(executor.pid, signal.SIGKILL)
    wait_for(lambda: not any(map(alive, pids)))


def test_many_runs_go_on_at_once_and_idle_workers_retire(app, tmp_path):
    executor = app.executor("sample:executor", "--worker-idle", "200ms")
    counts = {"gated": 12, "gated_thread": 30, "gated_async": 200}
    for name, count in counts.items():
        app.start(name, "gate", shards=count)
    wait_for(lambda: (tmp_path / "begun").exists() and len((tmp_path / "begun").read_text().split()) == 242)
    assert len(executor.family()) > 12
    (tmp_path / "gate").touch()
    wait_for(lambda: len(list(app.client.runs(app.name, state="succeeded"))) == 242)
    wait_for(lambda: len(executor.family()) == 2)  # one warm worker, and the warden


def test_hooks_run_once_in_each_worker(app, tmp_path):
    executor = app.executor("sample:executor", "--processes", "2")  # so no spare worker is starting at the stop
    workers = {app.pids(app.start("gated", "gate"))[0] for _ in range(2)}
    (tmp_path / "gate").touch()
    assert executor.stop() == 0
    up, down = ([int(pid) for pid in (tmp_path / name).read_text().split()] for name in ("up", "down"))
    assert len(up) == len(set(up)) and sorted(up) == sorted(down)
    assert len(workers) == 2 and {*workers, executor.pid} <= set(up)


def test_a_worker_that_cannot_start_fails_the_run_that_needed_it(app, tmp_path):
    app.executor("sample:executor", "--processes", "1")
    (tmp_path / "broken").touch()
    app.run("crash")
    assert "could not start: RuntimeError: the hook is broken" in app.run("pid").message
    (tmp_path / "broken").unlink()
    assert app.run("pid").state == "succeeded"
