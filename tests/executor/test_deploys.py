import os
import signal
import socket

from tests.executor.harness import App, alive
from tests.support.waiting import wait_for


def test_a_drain_finishes_what_has_begun_and_hands_back_the_rest(app, tmp_path):
    old = app.executor("sample:executor", "--name", "old", "--drain-timeout", "1h")
    running = [app.start(name, "gate") for name in ("gated", "block_loop")]
    for run in running:
        app.pids(run)
    stuck = app.start("gated_async", "gate")
    app.run("pid")  # sent after it, so the executor has it by now
    family = old.family()
    for pid in (old.pid, *family):  # as systemd does
        os.kill(pid, signal.SIGTERM)
    old.says("draining")
    app.executor("sample:executor", "--name", "new")
    app.pids(stuck)
    later = [app.run("pid") for _ in range(3)]
    (tmp_path / "gate").touch()
    assert old.wait() == 0
    assert not any(map(alive, family))
    for run in map(app.ended, running):
        assert run.state == "succeeded" and run.executor.startswith("old")
    for run in (app.ended(stuck), *later):
        assert (run.state, run.attempt) == ("succeeded", 1) and run.executor.startswith("new")
    begun = (tmp_path / "begun").read_text().split()
    assert len(begun) == len(set(begun)) == 7
    wait_for(lambda: [executor.name[:3] for executor in app.client.executors(app.name) if executor.online] == ["new"])


def test_a_run_cut_off_by_the_drain_timeout_fails_and_is_retried(app):
    old = app.executor("sample:executor", "--drain-timeout", "300ms", "--stop-grace", "1h")
    run = app.start("stubborn", "return", retries=1, retry_delay=0)
    pids = app.pids(run)
    assert old.stop() == 0
    assert not any(map(alive, pids))
    ended = app.ended(run)
    assert ended.state == "failed" and "drain timeout" in ended.message
    app.executor("sample:executor")
    wait_for(lambda: [retry for retry in app.client.runs(app.name, state="running") if retry.attempt == 2])


def test_work_goes_on_through_a_server_crash_and_is_delivered_afterwards(server, launch, tmp_path):
    app = App(server, "outage", launch)
    app.executor("sample:executor")
    ends_meanwhile, outlasts = app.start("talk", "first"), app.start("gated", "second")
    app.pids(ends_meanwhile), app.pids(outlasts)
    server.kill()
    (tmp_path / "first").touch()
    server.start()
    assert app.ended(ends_meanwhile).state == "succeeded"
    assert app.log(ends_meanwhile).count("by print") == 1
    (tmp_path / "second").touch()
    assert app.ended(outlasts).state == "succeeded"
    assert len((tmp_path / "begun").read_text().split()) == 2


def test_routing_knows_each_executors_capacity(app, tmp_path):
    app.executor("sample:executor", "--name", "small", "--concurrency", "1")
    app.executor("sample:executor", "--name", "large", "--concurrency", "5")
    app.define("gated_async")
    runs = [app.trigger("gated_async", "gate") for _ in range(7)]
    wait_for(lambda: len(list(app.client.runs(app.name, state="running"))) == 6)
    assert sorted(app.client.run(run).executor[:5] for run in runs[:6]) == ["large"] * 5 + ["small"]
    wait_for(lambda: app.client.run(runs[6]).state == "waiting")
    (tmp_path / "gate").touch()
    assert [app.ended(run).state for run in runs] == ["succeeded"] * 7


def test_a_run_that_waits_for_room_goes_to_whichever_executor_has_some_first(app, tmp_path):
    for name in ("one", "two"):
        app.executor("sample:executor", "--name", name)
    app.define("gated_alone")
    for gate in ("never", "gate"):
        app.pids(app.trigger("gated_alone", gate))
    waiting = [app.trigger("gated_alone", "gate") for _ in range(2)]
    wait_for(lambda: {app.client.run(run).state for run in waiting} == {"waiting"})
    (tmp_path / "gate").touch()
    assert [app.ended(run).state for run in waiting] == ["succeeded"] * 2


def test_a_dead_server_in_the_list_is_passed_over(app):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        servers = f"http://127.0.0.1:{closed.getsockname()[1]}, {app.env['TICKWHEEL_SERVER']}/"
        app.executor("sample:executor", TICKWHEEL_SERVER=servers)
        assert app.run("pid").state == "succeeded"


def test_a_wrong_token_ends_the_command_with_the_reason(app, launch):
    executor = launch("-m", "tickwheel", "executor", "sample:executor", **app.env | {"TICKWHEEL_TOKEN": "wrong"})
    assert executor.wait() == 1
    assert "refused" in executor.output and "token" in executor.output and "Traceback" not in executor.output


def test_the_liveness_check_needs_no_port(app, launch, tmp_path):
    def check():
        return launch("-m", "tickwheel", "executor", "--check", TICKWHEEL_LIVENESS_FILE=str(file)).wait()

    file = tmp_path / "alive"
    executor = app.executor("sample:executor", "--liveness-file", file)
    os.kill(executor.pid, signal.SIGSTOP)
    os.utime(file, (0, 0))
    assert check() == 1
    os.kill(executor.pid, signal.SIGCONT)
    wait_for(lambda: file.stat().st_mtime > 0)
    assert check() == 0
    executor.stop()
    assert check() == 1
