"""The memory that all requests share, asked of a real node."""

import json
import re
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
import urllib3
from websockets.sync.client import connect

from tests.support.server import ServerProcess
from tests.support.waiting import PATIENCE_SECONDS, wait_for
from tickwheel import wire

MIB = 2**20
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory from /proc")


def peak_mib(node):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{node.process.pid}/status").read_text())[1]) // 1024


def headers(node):
    return {"Authorization": f"Bearer {node.token}", "XXL-JOB-ACCESS-TOKEN": "xxl"}


def post(node, path, body):
    with urllib3.PoolManager(retries=False, timeout=120) as http:
        return http.request("POST", node.url + path, body=body, headers=headers(node))


def stall(stack, node, path, size):
    """Sends all of a body but its last byte."""
    link = stack.enter_context(socket.create_connection(("127.0.0.1", node.port), PATIENCE_SECONDS))
    fields = {**headers(node), "Content-Length": size + 1, "Connection": "close"}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    link.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + b" " * size)
    return link


@needs_proc
def test_of_twenty_large_applies_at_once_some_are_taken_and_the_rest_are_told_to_try_again(server):
    jobs = [{"app": "shop", "name": f"job{n}", "handler": "work", "params": "p" * 62_800} for n in range(1000)]
    body = json.dumps({"apps": [{"name": "shop"}], "jobs": jobs}).encode()
    with ThreadPoolExecutor(20) as threads:
        answers = list(threads.map(lambda _: post(server, "/api/v1/apply?dry_run=true", body), range(20)))
    assert {200} <= {answer.status for answer in answers} <= {200, 429}
    assert all("256 MiB" in answer.json()["detail"] for answer in answers if answer.status == 429)
    assert peak_mib(server) < 1000
    assert post(server, "/api/v1/apply?dry_run=true", body).status == 200


def node_with(tmp_path, slow_seconds):
    patch = f"import tickwheel.cli, tickwheel.web.bodies as b; b.SLOW_SECONDS = {slow_seconds}; tickwheel.cli.main()"
    return ServerProcess(f"sqlite:///{tmp_path}/db", tmp_path, program=("-c", patch))


def test_stalled_applies_hold_up_no_callback_and_no_small_request(tmp_path):
    padding = " " * 7 * MIB
    with node_with(tmp_path, slow_seconds=3600) as node, ExitStack() as stack:
        for _ in range(4):
            stall(stack, node, "/api/v1/apply", 63 * MIB)
        wait_for(lambda: post(node, "/api/v1/apply", "{}" + padding).status == 429)
        assert post(node, "/api/v1/apply", '{"apps": [{"name": "shop", "xxl_token": "xxl"}]}').status == 200
        assert post(node, "/api/callback", "[]" + padding).json()["code"] == 200
        assert post(node, "/api/v1/schedules/preview", '{"every": "1h"}' + padding).status == 200
        stack.close()
        wait_for(lambda: post(node, "/api/v1/apply", "{}" + padding).status == 200)


def test_the_oldest_slow_sender_gives_way(tmp_path):
    with node_with(tmp_path, slow_seconds=0) as node, ExitStack() as stack:
        post(node, "/api/v1/apply", '{"apps": [{"name": "shop", "xxl_token": "xxl"}]}')
        oldest, *_ = [stall(stack, node, "/api/callback", 63 * MIB) for _ in range(4)]
        assert post(node, "/api/callback", "[]" + " " * 60 * MIB).json()["code"] == 200
        oldest.sendall(b" ")
        assert b"try again" in oldest.makefile("rb").read()


@needs_proc
def test_long_hellos_with_a_wrong_token_are_refused_unread(server):
    hello, before = b" " * 30 * MIB, peak_mib(server)

    def dial(_):
        url = f"ws://127.0.0.1:{server.port}/link/shop"
        options = {"open_timeout": PATIENCE_SECONDS, "close_timeout": 0, "proxy": None}
        with connect(url, additional_headers={"Authorization": "Bearer wrong"}, **options) as link:
            link.send(hello)
            return wire.decode_from_server(link.recv(PATIENCE_SECONDS))

    with ThreadPoolExecutor(10) as threads:
        assert all("token is not known" in refusal.error for refusal in threads.map(dial, range(10)))
    assert peak_mib(server) - before < 30
