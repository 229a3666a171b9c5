"""What the server learns when an executor's process dies."""

import json
import os
import signal
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import urllib3

from tests.executor.harness import App, alive
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for
from tickwheel import wire


def is_known(app):
    """Whether the server knows an executor, once it has applied every notice that was stored so far."""
    app.client.pause(app.name, "barrier"), app.client.resume(app.name, "barrier")
    return bool(list(app.client.executors(app.name)))


def assert_death_is_reported(app, warden, run):
    """The server's own timer cannot pass for the warden: this looks as soon as the warden has gone."""
    wait_for(lambda: not alive(warden.pid))
    assert not is_known(app)
    assert app.client.run(run).state == "lost"


def assert_no_death_is_reported(app, warden, run):
    time.sleep(1.5)  # time for a wrong report; a slow machine can only hide one
    assert alive(warden.pid) and is_known(app)
    assert app.client.run(run).state == "running"


@pytest.fixture
def app(app):
    app.define("barrier")
    return app


def test_a_killed_executors_children_are_dead_before_its_run_is_lost_and_retried(app):
    executor = app.executor("sample:executor")
    run = app.start("stubborn", "c", retries=1, retry_delay=0)
    pids, warden = app.pids(run), executor.warden()
    assert app.env["TICKWHEEL_TOKEN"] not in str([warden.cmdline(), warden.environ()])
    executor.process.kill()
    app.ended(run)
    assert not any(map(alive, pids))
    assert_death_is_reported(app, warden, run)
    app.executor("sample:executor")
    wait_for(lambda: [retry for retry in app.client.runs(app.name, state="running") if retry.attempt == 2])


def test_a_crash_of_an_embedded_executor_is_reported_even_by_a_second_warden(app, launch, tmp_path):
    program = launch("host.py", **app.env)
    runs = [app.start("sleeps"), app.start("blocks")]
    for run in runs:
        app.pids(run)
    (first := program.warden()).kill()
    wait_for(lambda: not alive(first.pid))
    warden = program.warden()
    app.pids(app.trigger("sleeps"))  # the link's loop has gone on, so it has told the new warden everything
    (tmp_path / "crash").touch()
    assert program.wait() == -signal.SIGSEGV
    for run in runs:
        assert_death_is_reported(app, warden, run)


@pytest.mark.parametrize("handler", ["forks", "spawns"])
def test_no_death_is_reported_while_a_process_that_a_thread_handler_started_lives(app, launch, handler):
    program = launch("host.py", **app.env)
    run = app.start(handler)
    (child,), warden = app.pids(run), program.warden()
    try:
        program.process.kill()
        assert_no_death_is_reported(app, warden, run)
    finally:
        os.kill(child, signal.SIGKILL)
    assert_death_is_reported(app, warden, run)


def test_no_death_is_reported_while_a_handler_outlives_its_stopped_executor(app, launch):
    program = launch("host.py", **app.env)
    run = app.start("blocks")
    app.pids(run)
    warden = program.warden()
    program.process.send_signal(signal.SIGUSR1)
    program.says("stopped")
    assert_no_death_is_reported(app, warden, run)
    program.process.kill()
    assert_death_is_reported(app, warden, run)


def test_an_executor_that_stops_cleanly_leaves_no_warden(app, launch):
    program = launch("host.py", **app.env)
    wait_for(lambda: is_known(app))
    warden = program.warden()
    program.process.send_signal(signal.SIGUSR1)
    wait_for(lambda: not alive(warden.pid))
    assert program.process.poll() is None


class Other(BaseHTTPRequestHandler):
    """A server that does not take the notice."""

    def do_POST(self):
        self.server.seen.append(self.path)
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(self.server.statuses.pop(0))
        self.send_header("Location", "/elsewhere")
        self.end_headers()


def test_the_warden_tries_each_server_and_follows_no_redirect_or_proxy(app):
    with ThreadingHTTPServer(("127.0.0.1", 0), Other) as other:
        other.seen, other.statuses = [], [503, 404, 307]
        threading.Thread(target=other.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{other.server_port}"
        servers = f"{url}/busy,{url}/older,{url}/moved/,{app.env['TICKWHEEL_SERVER']}"
        executor = app.executor("sample:executor", TICKWHEEL_SERVER=servers, http_proxy=url, no_proxy="")
        run = app.start("gated_async", "never")
        app.pids(run)
        warden = executor.warden()
        executor.process.kill()
        assert_death_is_reported(app, warden, run)
        other.shutdown()
    assert other.seen == [f"/{prefix}/link/{app.name}/died" for prefix in ("busy", "older", "moved")]


def post_death(url, app, token, body):
    path, headers = wire.DEATH_PATH.format(app=app.name), {"Authorization": f"Bearer {token}"}
    return urllib3.request("POST", url + path, body=json.dumps(body), headers=headers).status


def test_any_node_takes_a_notice_but_only_for_that_process_and_with_its_apps_token(postgresql, launch, tmp_path):
    db_url = postgresql.new_database()
    with ExitStack() as stack:
        nodes = [stack.enter_context(ServerProcess(db_url, tmp_path)) for _ in range(2)]
        app, stranger = App(nodes[0], "ours", launch), App(nodes[0], "theirs", launch)
        app.define("barrier")
        token = app.env["TICKWHEEL_TOKEN"]
        for node in nodes:  # one of them is not the leader
            executor = app.executor("sample:executor", "--name", "web", TICKWHEEL_SERVER=node.url)
            run = app.start("gated_async", "never")
            app.pids(run)
            death = {"name": "web", "process": app.client.run(run).executor.partition("#")[2]}
            assert post_death(node.url, app, "wrong", death) == 401
            assert post_death(node.url, app, stranger.env["TICKWHEEL_TOKEN"], death) == 403
            assert post_death(node.url, app, token, {"name": "web"}) == 422
            assert post_death(node.url, app, token, {"name": "\ud800", "process": "p"}) == 422
            assert post_death(node.url, app, token, death | {"process": "another"}) == 204
            assert is_known(app) and app.client.run(run).state == "running"
            warden = executor.warden()
            executor.process.kill()
            assert_death_is_reported(app, warden, run)
