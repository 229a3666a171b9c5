"""How the client behaves when a node is down or answers badly. test_commands.py runs it against a real server."""

import json
import socket
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.support.certificates import make_certificate
from tickwheel import errors
from tickwheel.client import AsyncClient, Client, connection

HANG_UP = None


@pytest.fixture
def node():
    """Makes servers that give one answer to every request, and keep the requests."""
    servers = []

    def start(status, body=b"", headers=(), seconds_a_megabyte=0, tls=None):
        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                for left in range(int(self.headers.get("Content-Length", 0)), 0, -(10**6)):
                    self.rfile.read(min(left, 10**6))
                    time.sleep(seconds_a_megabyte)
                server.seen.append(self)
                if status is not HANG_UP:
                    self.send_response(status)
                    for header in headers:
                        self.send_header(*header)
                    self.end_headers()
                    self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

            do_GET = do_POST = do_DELETE = answer

        server = HTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def refusing_url():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


def test_a_write_that_never_left_goes_to_the_next_node(node, refusing_url):
    up = node(200, {"token": "new"})
    assert Client(f"{refusing_url}, {up.url}/", "secret").new_token("账单") == "new"
    (request,) = up.seen
    assert request.path == "/api/v1/apps/%E8%B4%A6%E5%8D%95/token"
    assert request.headers["Authorization"] == "Bearer secret"


def test_a_large_body_may_take_longer_to_send_than_a_connection_to_open(node):
    slow = node(200, {}, seconds_a_megabyte=connection.CONNECT_TIMEOUT_SECONDS / 25)
    assert Client(slow.url, "secret").request(dict, "POST", "/apply", body={"x": "x" * 40_000_000}) == {}


def test_a_write_goes_past_a_node_whose_certificate_is_not_trusted(node, tmp_path):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(*make_certificate(tmp_path))
    stranger, up = node(200, tls=tls), node(200, {"token": "new"})
    assert Client(f"{stranger.url.replace('http', 'https')},{up.url}", "secret").new_token("shop") == "new"
    assert stranger.seen == []


@pytest.mark.parametrize("status", [HANG_UP, 503])
def test_a_write_that_may_have_arrived_is_not_repeated(node, status):
    first, second = node(status), node(200, {"token": "new"})
    with pytest.raises(errors.Unavailable):
        Client(f"{first.url},{second.url}", "t").new_token("a")
    assert (len(first.seen), len(second.seen)) == (1, 0)


@pytest.mark.parametrize("status", [HANG_UP, 503])
def test_a_trigger_is_repeated_under_the_same_key_and_the_node_that_answered_is_kept(node, status):
    first, second = node(status), node(200, {"runs": []})
    client = Client(f"{first.url},{second.url}", "t")
    client.trigger("a", "j")
    client.trigger("a", "j")
    lost, repeated, another = (request.headers["Idempotency-Key"] for request in first.seen + second.seen)
    assert lost == repeated != another


@pytest.mark.parametrize(
    "kind", ["Invalid", "Unauthorized", "Forbidden", "NotFound", "Conflict", "TooLarge", "Throttled"]
)
def test_a_status_becomes_its_error(node, kind):
    error = getattr(errors, kind)
    with pytest.raises(error, match=r"^the reason$"):
        Client(node(error.status, {"detail": "the reason"}).url, "t").run(1)


def test_another_program_on_the_port_is_named(node):
    with pytest.raises(errors.TickwheelError, match="does not answer like a Tickwheel server"):
        Client(node(200, b"<html>").url, "t").run(1)


async def test_a_reason_from_a_later_release_is_read_as_it_stands(node, sqlite_world):
    await sqlite_world.job()
    run = await sqlite_world.call("GET", f"runs/{await sqlite_world.trigger()}")
    answer = json.dumps(run | {"reason": "of_tomorrow"}).encode()
    assert Client(node(200, answer).url, "t").run(1).reason == "of_tomorrow"


def test_a_redirect_is_not_followed(node):
    elsewhere = node(200)
    with pytest.raises(errors.TickwheelError, match="answered 307"):
        Client(node(307, headers=[("Location", elsewhere.url)]).url, "t").run(1)
    assert not elsewhere.seen


def test_no_node_at_all_names_the_address(refusing_url):
    with pytest.raises(errors.Unavailable, match=f"cannot reach {refusing_url} .*refused"):
        Client(refusing_url, "t").run(1)


def test_a_name_cannot_change_the_path(node):
    server = node(204)
    with pytest.raises(errors.Invalid, match="not a name"):
        Client(server.url, "t").delete_job("a", "..")
    assert not server.seen


@pytest.mark.parametrize(("server", "token"), [("127.0.0.1:1", "t"), ("http://127.0.0.1:1", "two\nlines")])
def test_bad_settings_are_refused_at_once(server, token):
    with pytest.raises(errors.Invalid, match="TICKWHEEL_"):
        Client(server, token)


async def test_the_async_client_awaits_calls_and_reads_lists(node):
    server = node(200, {"items": [{"day": "2027-01-04", "working": True, "note": None}] * 1500})
    async with AsyncClient(server.url, "token") as client:
        assert len([day async for day in client.calendar_days("office", 2027)]) == 1500
    async with AsyncClient(node(404, {"detail": "no such run"}).url, "token") as client:
        with pytest.raises(errors.NotFound, match="no such run"):
            await client.run(1)


def test_both_clients_and_the_manual_have_every_call():
    calls = {name for name in dir(Client) if not name.startswith("_")} - {"items", "query_text", "key_header"}
    assert calls == {name for name in dir(AsyncClient) if not name.startswith("_")}
    manual = (Path(__file__).parents[2] / "docs/client.md").read_text()
    assert {name for name in calls if f"`{name}(" not in manual} == set()
