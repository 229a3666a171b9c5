"""Executors that speak the real protocols over real sockets, write down what they are sent, and do as a test says."""

import asyncio
import itertools
import json
import secrets

import aiohttp
from aiohttp import web

from tests.support.waiting import free_port, until
from tickwheel import wire

JUST_NOW = 2**40
"""A node reads a time ahead of the executor's clock as the present, however much real time the test has taken."""


class FakeNative:
    """With `auto`, every run succeeds at once. Otherwise it runs until the test calls `finish`."""

    def __init__(self, world, name, app="shop", *, auto=True, handlers=("work",), size=1000, jobs=(), token=None):
        self.world, self.name, self.app, self.auto = world, name, app, auto
        self.handlers, self.size, self.jobs = handlers, size, list(jobs)
        self.token = token or f"{app}-token"
        self.process = secrets.token_hex(4)
        self.got, self.stops, self.held = [], [], set()
        self.deaf = False
        """Orders are lost on their way."""
        self.cluster, self.acknowledged, self.socket = "", 0, None
        self._numbers = itertools.count(1)

    @property
    def id(self):
        return f"{self.name}#{self.process}"

    async def connect(self):
        """Returns the server's first message."""
        url = self.world.url + wire.PATH.format(app=self.app)
        self.socket = await self.world.http.ws_connect(url, headers={"Authorization": f"Bearer {self.token}"})
        hello = wire.Hello(
            version=wire.VERSION,
            name=self.name,
            process=self.process,
            handlers={handler: ["all"] for handler in self.handlers},
            pools={"all": self.size},
            held=sorted(self.held),
            cluster=self.cluster,
            jobs=self.jobs,
        )
        await self.socket.send_bytes(wire.encode(hello))
        answer = wire.decode_from_server(await self.socket.receive_bytes())
        if isinstance(answer, wire.Welcome):
            self.cluster = answer.cluster
            self.reader = asyncio.create_task(self._read(self.socket))
        else:
            await self.hang_up()
        return answer

    @property
    def connected(self):
        return self.socket is not None and not self.socket.closed

    async def hang_up(self):
        if self.socket is not None:
            await self.socket.close()

    async def _read(self, socket):
        async for message in socket:
            orders = wire.decode_from_server(message.data)
            if isinstance(orders, wire.Refusal):  # the node has lost its lease, and closes
                continue
            self.stops += orders.stops
            if orders.runs and not self.deaf:
                ids = [order.run for order in orders.runs]
                self.got += orders.runs
                if self.auto:
                    await self._send(results=[[run, "succeeded", JUST_NOW, JUST_NOW, None] for run in ids])
                else:
                    self.held.update(ids)
                    await self._send(started=[[run, JUST_NOW] for run in ids])
            self.acknowledged = max(self.acknowledged, orders.acknowledged)

    async def _send(self, **fields):
        number = next(self._numbers)
        await self.socket.send_str(json.dumps({"number": number, "clock": 0, **fields}))
        return number

    async def report(self, **fields):
        """Returns once it is acknowledged."""
        number = await self._send(**fields)
        await until(lambda: self.acknowledged >= number or not self.connected)

    async def finish(self, run_id, outcome="succeeded", message=None, *, retry=None, span=None):
        self.held.discard(run_id)
        await self.report(results=[[run_id, outcome, JUST_NOW, JUST_NOW, message, None, retry, span]])
        await self.world.settle()

    async def give(self, run_id, value):
        """The run succeeds, and returns this."""
        self.held.discard(run_id)
        text, size = json.dumps(value), wire.MAX_CHUNK_CHARS
        is_long = len(text) > wire.SHORT_RESULT_CHARS
        parts = [[run_id, start, text[start : start + size]] for start in range(0, len(text) * is_long, size)]
        stored = [None, len(text)] if is_long else [text]
        await self.report(value_parts=parts, results=[[run_id, "succeeded", JUST_NOW, JUST_NOW, text[:99], stored]])
        await self.world.settle()

    async def leave(self):
        await self.report(leaving=True)
        await self.hang_up()

    def dues(self, job=None):
        return [self.world.seconds(order.due_at) for order in self.got if job in (None, order.job)]


class FakeXxl:
    def __init__(self, world, app="shop", *, auto=True, run_path="run"):
        self.world, self.app, self.auto, self.run_path = world, app, auto, run_path
        self.port = free_port()
        self.address = f"http://127.0.0.1:{self.port}/"
        self.calls, self.got, self.held = [], [], {}
        self.silent = False
        self.refusal = None
        self.log_page = lambda body: None
        self.answers = {}
        """For a call's name, an async function of the request that gives a reply or a response, or None to go on."""
        self._runner = None

    async def start(self):
        app = web.Application()
        app.router.add_post("/{prefix:(?:[^/]+/)*}{name:[^/]*}", self._handle)
        self._runner = web.AppRunner(app, shutdown_timeout=0.01, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()

    async def stop(self):
        runner, self._runner = self._runner, None
        if runner is not None:
            await runner.cleanup()

    async def _handle(self, request):
        name = request.match_info["name"]
        if name in self.answers and (answer := await self.answers[name](request)) is not None:
            return answer if isinstance(answer, web.Response) else web.Response(text=json.dumps(answer))
        body = await request.json()
        self.calls.append((name, body, request.headers))
        if name == self.run_path and self.refusal is None:
            self.got.append(body)
        if self.silent:
            await asyncio.Event().wait()
        reply = {"code": 200}
        if name == self.run_path:
            if self.refusal is not None:
                reply = self.refusal
            elif self.auto:
                await self.callback(body["logId"])  # before its answer, as a real one may
            else:
                self.held[body["logId"]] = body["jobId"]
        elif name == "idleBeat" and body["jobId"] in self.held.values():
            reply = {"code": 500, "msg": "busy"}
        elif name == "log":
            reply = {"code": 200, "content": self.log_page(body)}
        elif name in ("run", "trigger"):
            reply = {"code": 500, "msg": f"invalid request, uri-mapping(/{name}) not found."}
        return web.Response(text=json.dumps(reply), content_type="text/html")

    async def post(self, path, body, token="xxl-secret", **headers):
        async with self.world.http.post(
            self.world.url + path, data=json.dumps(body), headers={"XXL-JOB-ACCESS-TOKEN": token, **headers}
        ) as response:
            assert response.status == 200
            return await response.json()

    async def register(self, call="registry", **options):
        body = {"registryGroup": "EXECUTOR", "registryKey": self.app, "registryValue": self.address}
        return await self.post(f"/api/{call}", body, **options)

    async def callback(self, run_id, code=200, message=None, **options):
        self.held.pop(run_id, None)
        item = {"logId": run_id, "logDateTim": 0, "handleCode": code, "handleMsg": message}
        try:
            return await self.post("/api/callback", [item], **options)
        except aiohttp.ClientError:
            return None

    def called(self, name):
        return [body for each, body, _ in self.calls if each == name]

    def dues(self):
        return [self.world.seconds(body["logDateTime"]) for body in self.got]
