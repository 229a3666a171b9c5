"""Each limit of docs/limits.md on input to a node, asked of a real one whose memory is capped.

Those of a jobs file, a message, a log and `catch_up` are tested beside the code that reads or cuts them.
"""

import asyncio
import json
import resource
import socket
from contextlib import asynccontextmanager, suppress

import psutil
import pytest
import urllib3
import uvicorn
from starlette.responses import Response
from starlette.websockets import WebSocket
from uvicorn.server import ServerState
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.console.stock import Visitor
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for
from tickwheel import wire
from tickwheel.links.connections import NoAnswer
from tickwheel.links.xxl_calls import Credentials, XxlCalls
from tickwheel.web.edges import LimitHeads

MIB = 2**20
MEMORY_CAP = 1200 * MIB
JOB = "apps/shop/jobs/job"


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    with ServerProcess(f"sqlite:///{folder}/db", folder) as server:
        server.usage = psutil.Process(server.process.pid)
        if psutil.LINUX:
            server.usage.rlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        job = {"app": "shop", "name": "job", "handler": "work", "every": "1s", "paused": True}
        assert call(server, "POST", "apply", {"apps": [{"name": "shop", "xxl_token": "xxl"}], "jobs": [job]})[0] == 200
        yield server
        wait_for(server.is_ready)
    assert "Traceback" not in server.log()
    assert len(server.log()) < 20_000


def call(node, method, path, body=None, **headers):
    headers = {"Authorization": f"Bearer {node.token}", "XXL-JOB-ACCESS-TOKEN": "xxl", **headers}
    content = body if body is None or not isinstance(body, dict | list) else json.dumps(body)
    url = node.url + (path if path.startswith("/") else f"/api/v1/{path}")
    response = urllib3.request(method, url, body=content, headers=headers, retries=False, timeout=60)
    return response.status, response.data.decode()


def job(**fields):
    return "PUT", "apps/shop/jobs/other", {"handler": "work", **fields}


def entries(kind, count, **fields):
    return "POST", "apply?dry_run=true", {kind: [{"name": f"n{n}", **fields} for n in range(count)]}


def app(**fields):
    return entries("apps", 1, **fields)


def app_names(count):
    return ["shop", *(f"n{n}" for n in range(1, count))]


def calendar(**fields):
    return entries("calendars", 1, **fields)


def backfill(runs):
    end = f"2020-01-01T{(runs - 1) // 3600:02}:{(runs - 1) // 60 % 60:02}:{(runs - 1) % 60:02}Z"
    return "POST", f"{JOB}/backfill", {"start": "2020-01-01T00:00:00Z", "end": end}


def days(count):
    years = [f"{year}-01-01..{year}-04-10" for year in range(2001, 2999) if year % 4]  # of 100 days each
    return calendar(holidays=years[: count // 100] + ["2000-01-01"] * (count % 100))


BLACKOUT = {"start": "2030-01-01T00:00:00Z", "end": "2030-01-02T00:00:00Z"}
EDGES = {
    "page": (1000, lambda n: ("GET", f"runs?limit={n}", None)),
    "preview": (1000, lambda n: ("POST", "schedules/preview", {"every": "1h", "count": n})),
    "apps": (10_000, lambda n: ("POST", "apply?dry_run=true", {"apps": [{"name": name} for name in app_names(n)]})),
    "calendars": (1000, lambda n: entries("calendars", n)),
    "channels": (200, lambda n: entries("channels", n, url="http://127.0.0.1/never-sent-to", secret="s")),
    "name": (128, lambda n: app(name="n" * n)),
    "token": (256, lambda n: app(token="t" * n)),
    "address": (255, lambda n: app(addresses=["http://127.0.0.1/".ljust(n, "x")])),
    "addresses": (5000, lambda n: app(addresses=[f"http://127.0.0.1/{each}" for each in range(n)])),
    "handler": (255, lambda n: job(handler="h" * n)),
    "tag": (255, lambda n: job(tags=["t" * n])),
    "tags": (50, lambda n: job(tags=[str(each) for each in range(n)])),
    "params": (65_536, lambda n: job(params="p" * n)),
    "trigger's params": (65_536, lambda n: ("POST", f"{JOB}/trigger", {"params": "p" * n})),
    "script": (500_000, lambda n: job(handler=None, script={"language": "shell", "source": "😀" * n})),
    "commas in a script": (500_000, lambda n: job(handler=None, script={"language": "shell", "source": "," * n})),
    "description": (2000, lambda n: job(description="d" * n)),
    "owner": (2000, lambda n: job(owner="o" * n)),
    "cron": (1000, lambda n: job(cron=("1," * 490 + "1 1 1 1").ljust(n - 2) + " *")),
    "duration": (3660, lambda n: job(every=f"{n}d")),
    "instant": (2999, lambda n: job(at=f"{n}-01-01T00:00:00Z")),
    "shards": (10_000, lambda n: job(shards=n)),
    "queue_limit": (10_000, lambda n: job(queue_limit=n)),
    "retries": (1000, lambda n: job(retries=n)),
    "depends_on": (1000, lambda n: job(depends_on=["job"] * n)),
    "channels of a job": (20, lambda n: job(alerts=["ops"] * n)),
    "mail_to": (100, lambda n: job(alerts={"mail_to": ["a@example.com"] * n})),
    "listed days": (2000, lambda n: calendar(holidays=["2030-01-01"] * n)),
    "a range": (366, lambda n: calendar(holidays=[f"2030-01-01..2031-01-{n - 365:02}"])),
    "days in all": (20_000, days),
    "blackouts": (1000, lambda n: calendar(blackouts=[BLACKOUT] * n)),
    "password": (1024, lambda n: ("PUT", "users/ann", {"password": "p" * n})),
    "backfill": (10_000, backfill),
}


@pytest.mark.parametrize("what", EDGES)
def test_input_at_a_limit_is_taken_and_one_more_is_refused_with_its_number(node, what):
    limit, request = EDGES[what]
    status, answer = call(node, *request(limit + 1))
    assert status == 422 and str(limit) in answer.replace(",", ""), answer[:300]
    status, answer = call(node, *request(limit))
    # These are within their limit, and then refused for what they name.
    assert status == 200 or any(words in answer for words in ("no channel", "is paused")), answer[:300]


def empty_objects(size):
    return b'{"jobs":[' + b"{}," * (size // 3 - 10) + b"{}]}"


def unknown_fields(count):
    return {f"field{n}": 0 for n in range(count)}


DEEP = b'{"a":' * 100 + b"0" + b"}" * 100 + b","
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
FLOODS = {
    "a body": (lambda: ("POST", "apply", b" " * (64 * MIB + 1)), "64 MiB"),
    "a body without a length": (lambda: ("POST", "apply", (b" " * MIB for _ in range(65))), "64 MiB"),
    "a small body": (lambda: ("PUT", JOB, b" " * (8 * MIB + 1)), "8 MiB"),
    "values": (lambda: ("POST", "apply", empty_objects(64 * MIB)), "4,000,000 values"),
    "values in a small body": (lambda: ("PUT", JOB, empty_objects(8 * MIB)), "100,000 values"),
    "nesting": (lambda: ("POST", "apply", b"[" * MIB), "nested too deeply"),
    "quotes": (lambda: ("PUT", JOB, b'"' + b',\\"' * MIB), "not JSON"),
    "jobs": (lambda: ("POST", "apply", {"jobs": [{}] * 200_001}), "limit of 200,000"),
    "wrong jobs": (lambda: ("POST", "apply", {"jobs": [{"handlr": 0}] * 200_000}), "more at least"),
    "unknown fields": (lambda: ("POST", "apply", unknown_fields(200_000)), "100 fields"),
    "unknown fields of apps": (lambda: entries("apps", 2000, **unknown_fields(99)), "more at least"),
    "unknown fields of a job": (lambda: job(**unknown_fields(1000)), "and 980 more"),
    "more unknown fields of a job": (lambda: job(**unknown_fields(99_000)), "99,000 fields are wrong"),
    "the costliest values": (lambda: ("POST", "apply", b"[%b0]" % (DEEP * 39_000)), "1,250,000 objects"),
    "the costliest values as jobs": (lambda: ("POST", "apply", b'{"jobs":[%b0]}' % (DEEP * 39_000)), "0 objects"),
    "braces in a text": (lambda: ("POST", "apply", {"x": "{" * 2 * MIB}), "unknown field"),
    "a long unknown field": (lambda: job(**{"x" * MIB: 0}), "unknown field"),
    "a list in one text": (lambda: app(alerts="ab;" * 20 * MIB), "alerts.channels"),
    "ranges": (lambda: entries("calendars", 10, holidays=["2030-01-01..2030-12-31"] * 2000), "20,000 days"),
    "a callback": (lambda: ("POST", "/api/callback", empty_objects(64 * MIB)), "4,000,000 values"),
    "results": (lambda: ("POST", "/api/callback", [{}] * 600_001), "600,000 results"),
    "results of no run": (lambda: ("POST", "/api/callback", [{}] * 100_000), '"code": 200'),
    "a registration": (lambda: ("POST", "/api/registry", b" " * 8193), "8 KiB"),
    "a login": (lambda: ("POST", "/xxl-job-admin/login", b"&" * 32 * MIB, FORM), "16 KiB"),
    "a management call": (lambda: ("POST", "/xxl-job-admin/jobinfo/add", b"&" * 32 * MIB, FORM), "8 MiB"),
    "an empty form": (lambda: ("POST", "/xxl-job-admin/jobinfo/add", b"a&" * 4 * MIB, FORM), "fields is 100"),
    "a header": (lambda: ("GET", "runs", None, {"X": "x" * 66_000}), "64 KiB"),
    "a query": (lambda: ("GET", "runs?" + "state=lost&" * 6000, None), "64 KiB"),
}


@pytest.mark.parametrize("what", FLOODS)
def test_a_flood_gets_a_short_answer(node, what):
    make, says = FLOODS[what]
    method, path, body, *headers = make()
    status, answer = call(node, method, path, body, **dict(*headers))
    assert status < 500 and says in answer and len(answer) < 10_000, answer[:300]


@pytest.mark.parametrize("field", ["every", "working_day", "params", "alerts", "depends_on", "at"])
def test_nesting_just_within_the_parsers_reach_is_refused_too(node, field):
    for depth in range(900, 1000, 3):
        assert call(node, "PUT", JOB, f'{{"{field}": {"[" * depth}{"]" * depth}}}')[0] == 422


@pytest.mark.parametrize(
    "start",
    [b"GET /", b"GET / HTTP/1.1\r\nX: ", b"POST /api/registry HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX: "],
)
def test_a_head_or_trailer_without_end_is_hung_up_on(node, start):
    with socket.create_connection(("127.0.0.1", node.port), 60) as link, pytest.raises(ConnectionError):
        link.sendall(start)
        for _ in range(64):
            link.sendall(b"x" * MIB)


@asynccontextmanager
async def impatient(app, sent):
    """A connection to a server that waits 0.2 s. What is sent is there before it accepts, however slow the machine."""
    config = uvicorn.Config(app, ws="websockets-sansio", timeout_keep_alive=0.2, log_config=None)
    server = await asyncio.get_running_loop().create_server(lambda: LimitHeads(config, ServerState(), {}), "127.0.0.1")
    async with server, asyncio.timeout(30):
        link = socket.create_connection(server.sockets[0].getsockname())
        link.sendall(sent)
        reader, writer = await asyncio.open_connection(sock=link)
        yield reader, writer
        writer.close()


WHOLE = b"GET / HTTP/1.1\r\n\r\n"


@pytest.mark.parametrize(
    "sent", [b"", b"GET / HT", WHOLE + b"GET", WHOLE + b"|GET", b"PUT / HTTP/1.1\r\nContent-Length: 2\r\n\r\n{"]
)
async def test_the_rest_of_a_request_is_waited_for_no_longer_than_on_an_idle_connection(sent):
    async def slow_answer(scope, receive, send):
        while (await receive()).get("more_body"):
            pass
        await asyncio.sleep(0.4)
        await Response("answered")(scope, receive, send)

    first, _, later = sent.partition(b"|")
    async with impatient(slow_answer, first) as (reader, writer):
        if WHOLE in first:
            await reader.readuntil(b"answered")
        writer.write(later)
        with suppress(ConnectionError):  # it may have hung up before that write
            assert await reader.read() == b""


async def test_a_websocket_is_no_unfinished_request():
    async def echo_late(scope, receive, send):
        await (link := WebSocket(scope, receive, send)).accept()
        await asyncio.sleep(0.4)
        await link.send_text("still here")

    upgrade = b"Host: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    key = b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
    async with impatient(echo_late, b"GET / HTTP/1.1\r\n" + upgrade + key + b"\r\n") as (reader, _):
        assert b"still here" in await reader.read()


def hello(**fields):
    return json.dumps({"version": 1, "name": "a", "process": "p", "handlers": {}, "pools": {}, **fields}).encode()


def report(**fields):
    return json.dumps({"number": 1, "clock": 0, **fields}).encode()


FRAMES = {
    "a frame": (lambda: [b" " * (32 * MIB + 1)], "1009|no close frame"),
    "values": (lambda: [empty_objects(32 * MIB)], "4,000,000 values"),
    "an offer": (lambda: [hello(handlers={f"{n:0100}": [] for n in range(40_000)})], "3 MiB"),
    "a log chunk": (lambda: [hello(), report(logs=[[1, 0, "x" * 65_537]])], "65536"),
}


@pytest.mark.parametrize("what", FRAMES)
def test_the_native_link(node, what):
    make, says = FRAMES[what]
    url, headers = f"ws://127.0.0.1:{node.port}/link/shop", {"Authorization": f"Bearer {node.token}"}
    with connect(url, additional_headers=headers, proxy=None) as link:
        try:
            for frame in make():
                link.send(frame)
            while not isinstance(answer := wire.decode_from_server(link.recv(60)), wire.Refusal):
                pass
            told = answer.error
        except ConnectionClosed as closed:
            told = str(closed)
    assert any(words in told for words in says.split("|")), told


async def test_the_console(sqlite_world):
    admin = await Visitor(sqlite_world).log_in()
    assert "200 jobs" in (await admin.post("jobs/pause", {"job": [f"shop/j{n}" for n in range(201)]}, 422)).words
    assert "8 MiB" in (await admin.post("jobs/pause", {"job": "x" * 8 * MIB}, 413)).words


async def test_parents_messages_are_cut(sqlite_world):
    world, parents = sqlite_world, [f"parent{n}" for n in range(5)]
    native = await world.native(auto=False)
    await world.job("first")
    for name in parents:
        await world.job(name, depends_on="first")
    await world.job("child", depends_on=parents)
    await native.finish(await world.trigger("first"))
    for order in native.got[1:6]:
        await native.finish(order.run, message="x" * 16_000)
    texts = native.got[-1].parents.values()
    assert 63_900 < sum(map(len, texts)) <= 64_000 and all("characters left out" in text for text in texts)


async def test_a_long_answer_of_an_xxl_executor_is_no_answer(sqlite_world):
    async def chatter(request):
        return {"code": 200, "msg": "x" * MIB}

    xxl, calls = await sqlite_world.xxl(register=False), XxlCalls()
    xxl.answers["beat"] = chatter
    with pytest.raises(NoAnswer, match=str(MIB)):
        await calls.call(xxl.address, "beat", Credentials("shop", None), {}, seconds=40)


async def test_planning_waits_at_the_limit_of_open_runs(sqlite_world, monkeypatch):
    monkeypatch.setattr("tickwheel.engine.app.app.MOST_OPEN_RUNS", 8)
    world, native = sqlite_world, await sqlite_world.native(auto=False)
    await world.job(every="1s", overlap="allow")
    await world.go(30)
    assert 8 <= len(native.got) < 15


def test_a_long_head_is_refused_also_when_it_comes_in_one_piece_with_the_request_before(node):
    with socket.create_connection(("127.0.0.1", node.port), timeout=60) as connection:
        before = b"POST /healthz HTTP/1.1\r\nContent-Length: 1\r\n\r\nx"
        connection.sendall(before + b"GET /healthz HTTP/1.1\r\nConnection: close\r\nX: " + b"x" * 66_000 + b"\r\n\r\n")
        assert b"64 KiB" in connection.makefile("rb").read()
