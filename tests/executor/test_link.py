"""The protocol's corners, against a stub that does what the real server will not do on demand."""

import queue
import re
import signal
import ssl
import threading
from contextlib import ExitStack, suppress

import psutil
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.support.certificates import make_certificate
from tests.support.waiting import PATIENCE_SECONDS, wait_for
from tickwheel import wire
from tickwheel.executor.link import MAX_REDIAL_SECONDS, redial_delay


class Line:
    def __init__(self, socket):
        self.socket = socket
        self.hello = wire.decode_from_executor(socket.recv(PATIENCE_SECONDS), wire.Hello)
        self.reports = []

    def send(self, message):
        self.socket.send(wire.encode(message).decode())
        return self

    def welcome(self, cluster="c", epoch=1):
        return self.send(wire.Welcome(version=wire.VERSION, cluster=cluster, epoch=epoch))

    def order(self, run, handler, params="", script=None):
        return self.send(wire.Orders(runs=[wire.Order(run, "job", handler, params, 0, 1, 0, 1, 0, script)]))

    def read_until(self, wanted, acknowledge=True):
        while not any(map(wanted, self.reports)):
            self.reports.append(wire.decode_from_executor(self.socket.recv(PATIENCE_SECONDS), wire.Report))
            if acknowledge:
                self.send(wire.Orders(acknowledged=self.reports[-1].number))

    def started(self, run):
        self.read_until(lambda report: run in dict(report.started))

    def result(self, run, acknowledge=True):
        self.read_until(lambda report: any(result.run == run for result in report.results), acknowledge)
        return next(result for report in self.reports for result in report.results if result.run == run)


class Stub:
    def __init__(self, stack, launch, tls=None):
        self._launch = launch
        self._sockets = queue.Queue()
        over = threading.Event()

        def hold(socket):
            self._sockets.put(socket)
            over.wait()

        server = stack.enter_context(serve(hold, "127.0.0.1", 0, ssl=tls, max_size=1_000_000, close_timeout=0))
        stack.callback(over.set)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.socket.getsockname()[1]}"

    def executor(self, *arguments, prefix="", **env):
        command = ["-m", "tickwheel", "executor", "sample:executor", "--server", self.url + prefix, *arguments]
        return self._launch(*command, TICKWHEEL_TOKEN="secret\n", **env)

    def accept(self):
        return Line(self._sockets.get(timeout=PATIENCE_SECONDS))


@pytest.fixture
def stub(launch):
    with ExitStack() as stack:
        yield Stub(stack, launch)


def test_the_hello_goes_to_the_apps_path_under_the_prefix_and_states_the_capacity(stub):
    stub.executor("--concurrency", "7", "--name", "web-1", prefix="/cron/", APP="账:a")
    line = stub.accept()
    assert line.socket.request.path == "/cron/link/%E8%B4%A6%3Aa"
    assert line.socket.request.headers["Authorization"] == "Bearer secret"
    assert line.hello.name == "web-1"
    assert line.hello.handlers["gated_alone"] == ["all", "processes", "handler:gated_alone"]
    assert line.hello.pools == {"all": 7, "processes": 64, "threads": 256, "handler:gated_alone": 1}


def test_an_unacknowledged_result_is_held_and_sent_again_and_its_run_never_restarts(stub, tmp_path):
    stub.executor()
    first = stub.accept().welcome(epoch=4).order(1, "pid")
    result = first.result(1, acknowledge=False)
    first.socket.close()
    second = stub.accept()
    assert (second.hello.held, second.hello.epoch, second.hello.process) == ([1], 4, first.hello.process)
    assert second.welcome(epoch=5).order(1, "pid").order(2, "pid").result(1) == result
    second.result(2)
    assert second.reports[0].clock > first.reports[0].clock
    second.socket.close()
    assert stub.accept().hello.held == []
    assert (tmp_path / "begun").read_text().split() == ["1", "2"]


def test_an_older_epoch_is_hung_up_on(stub, tmp_path):
    stub.executor()
    stub.accept().welcome(epoch=5).socket.close()
    with pytest.raises(ConnectionClosed):
        stub.accept().welcome(epoch=4).order(1, "pid").result(1)
    stub.accept().welcome(epoch=5).order(2, "pid").result(2)
    assert (tmp_path / "begun").read_text().split() == ["2"]


def test_another_clusters_runs_are_dropped_and_their_ids_mean_new_runs(stub):
    stub.executor()
    first = stub.accept().welcome(epoch=9).order(1, "gated", "never")
    first.started(1)
    first.socket.close()
    second = stub.accept().welcome(cluster="other").order(1, "pid")
    assert second.result(1).outcome == "succeeded"


def test_a_refusal_is_the_end_only_when_it_is_permanent_and_before_any_welcome(stub):
    stub.executor()
    stub.accept().send(wire.Refusal(error="no leader yet", permanent=False))
    stub.accept().welcome().socket.close()
    stub.accept().send(wire.Refusal(error="the token changed", permanent=True))
    assert stub.accept().welcome().order(1, "pid").result(1).outcome == "succeeded"


def test_a_frozen_server_is_left(stub):
    stub.executor()
    line = stub.accept().welcome()
    with line.socket.protocol_mutex:  # so that it answers no ping
        assert stub.accept().hello.process == line.hello.process


def test_a_blocked_event_loop_costs_neither_the_heartbeat_nor_plain_handlers(stub, tmp_path):
    stub.executor()
    line = stub.accept().welcome().order(1, "block_loop", "gate")
    line.started(1)
    assert line.socket.ping().wait(PATIENCE_SECONDS)
    assert line.order(2, "pid").result(2).outcome == "succeeded"
    assert line.order(3, "gated_thread", ".").result(3).outcome == "succeeded"
    (tmp_path / "gate").touch()
    assert line.result(1).outcome == "succeeded"


def test_runs_beyond_the_pools_wait_and_can_be_stopped_or_handed_back(stub, tmp_path):
    executor = stub.executor("--drain-timeout", "1h")
    line = stub.accept().welcome()
    for run, gate in enumerate(["first", "never", "second", "never"], 1):
        line.order(run, "gated_alone", gate)
    stopped = line.send(wire.Orders(stops=[(2, "kill")])).result(2)
    assert (stopped.outcome, stopped.started) == ("killed", None)
    (tmp_path / "first").touch()
    line.started(3)
    executor.process.terminate()
    line.read_until(lambda report: report.draining and report.returned == [4])
    line.order(5, "pid").read_until(lambda report: report.returned == [5])
    (tmp_path / "second").touch()
    line.read_until(lambda report: report.leaving)
    assert line.result(3).outcome == "succeeded"
    assert executor.wait() == 0
    assert (tmp_path / "begun").read_text().split() == ["1", "3"]


def test_a_drain_during_an_outage_waits_to_deliver(stub):
    executor = stub.executor("--drain-timeout", "1h")
    line = stub.accept().welcome().order(1, "pid")
    line.result(1, acknowledge=False)
    line.socket.close()
    waiting = stub.accept()
    executor.process.terminate()
    executor.says("draining")
    waiting.socket.close()
    last = stub.accept()
    assert last.hello.draining
    last.welcome().read_until(lambda report: report.leaving)
    assert last.result(1).outcome == "succeeded" and executor.wait() == 0


def test_a_second_ctrl_c_ends_the_drain_and_a_run_that_will_not_stop_gets_no_result(stub):
    executor = stub.executor("--drain-timeout", "1h", "--stop-grace", "0")
    line = stub.accept().welcome().order(1, "deaf_thread", "never")
    line.started(1)
    warden = executor.warden()
    executor.process.send_signal(signal.SIGINT)
    executor.says("draining").process.send_signal(signal.SIGINT)
    with pytest.raises(ConnectionClosed):
        line.read_until(lambda report: report.results or report.leaving)
    executor.wait()
    with suppress(psutil.NoSuchProcess):
        warden.kill()  # the stub cannot take its notice
    assert "would not stop: 1" in executor.output


def test_a_script_that_was_not_allowed_is_refused_whatever_the_server_says(stub, tmp_path):
    stub.executor("--allow", "python")
    line = stub.accept().welcome()
    script = wire.Script("shell", f"touch {tmp_path}/ran")
    for run, handler in enumerate(["script:shell", "script:python", "command", "pid"]):
        assert "does not offer" in line.order(run, handler, script=script).result(run).message
    assert not (tmp_path / "ran").exists()


def test_a_log_written_while_the_server_is_away_keeps_head_and_tail_and_comes_before_its_result(stub, tmp_path):
    stub.executor()
    stub.accept().welcome().order(1, "flood", "3000").socket.close()
    wait_for((tmp_path / "flooded").exists)
    line = stub.accept().welcome()
    line.result(1)
    chunks = [chunk for report in line.reports for chunk in report.logs]
    assert (chunks[0].offset, chunks[0].text[:10]) == (0, "first line")
    assert chunks[-1].text.endswith("last line\n") and chunks[-1].offset + len(chunks[-1].text) == 30_000_021
    assert 2_000_000 <= sum(len(chunk.text) for chunk in chunks) < 3_000_000


def test_logs_that_outgrow_memory_arrive_whole_from_every_kind_of_handler(stub, tmp_path):
    stub.executor("--allow", "shell", "--processes", "2")
    line = stub.accept().welcome()
    source = f"for n in $(seq 0 99); do printf '<%d>%9999s\\n' $n .; done; echo >> {tmp_path}/chattered"
    runs = range(1, 25)
    for run in runs:
        handler = ["chatter", "chatter_thread", "chatter_async", "script:shell"][run % 4]
        line.order(run, handler, "100", wire.Script("shell", source) if handler == "script:shell" else None)
    # Nothing is acknowledged until all have written, so 24 million characters have to wait.
    wait_for(lambda: (tmp_path / "chattered").exists() and len((tmp_path / "chattered").read_text()) == len(runs))
    for run in runs:
        assert line.result(run).outcome == "succeeded"
        log = "".join(chunk.text for report in line.reports for chunk in report.logs if chunk.run == run)
        assert re.findall(r"<(\d+)>", log) == [str(number) for number in range(100)]
        assert len(log) > 1_000_000


def test_a_servers_certificate_is_verified(launch, tmp_path):
    certificate, key = make_certificate(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with ExitStack() as stack:
        stub = Stub(stack, launch, tls)
        stub.executor("--name", "wary").says("CERTIFICATE_VERIFY_FAILED")
        stub.executor("--name", "trusting", SSL_CERT_FILE=str(certificate))
        assert stub.accept().hello.name == "trusting"


def test_redialling_is_quick_at_first_then_backs_off_with_jitter():
    assert all(0.1 <= redial_delay(seconds) <= 0.25 for seconds in range(6))
    late = {redial_delay(600) for _ in range(20)}
    assert len(late) > 1 and all(1 < delay <= MAX_REDIAL_SECONDS for delay in late)
