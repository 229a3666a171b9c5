"""A whole node inside the test's process, on a real database and real sockets, with a clock that the test drives."""

import asyncio
from contextlib import AsyncExitStack
from datetime import UTC, datetime

import aiohttp

from tests.support.fakes import FakeNative, FakeXxl
from tests.support.server import ADMIN_TOKEN
from tests.support.waiting import free_port, until
from tickwheel.engine.clock import Clock
from tickwheel.model.values import to_ms
from tickwheel.server import Settings, running

ADMIN_PASSWORD = "the admin password"
START = to_ms(datetime(2030, 1, 1, tzinfo=UTC))


class DrivenClock(Clock):
    def __init__(self, ms):
        super().__init__()
        self.ms = ms
        self._stepped_ms = 0

    def now(self):
        return self.ms

    def elapsed(self):
        return self.ms - self._stepped_ms

    def set(self, ms):
        """As an administrator would: no time passes."""
        by_ms, self.ms = ms - self.ms, ms
        self._stepped_ms += by_ms
        self.stepped(by_ms)

    def sample(self, *_):
        pass


class World:
    """Times in tests are seconds from `start`. The clock begins at 0.5, with the app `shop` in place."""

    def __init__(self, db_url, start=START):
        self.settings = Settings(
            db=db_url, port=free_port(), zone="UTC", admin_token=ADMIN_TOKEN, admin_password=ADMIN_PASSWORD
        )
        self.url = f"http://127.0.0.1:{self.settings.port}"
        self.start_ms = start
        self.clock = DrivenClock(start + 500)
        self.natives, self.xxls = [], []
        self._node = AsyncExitStack()

    async def __aenter__(self):
        self.http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True, limit=0))
        await self.start()
        await self.app("shop")
        return self

    async def __aexit__(self, *_):
        await self.crash()
        for native in self.natives:
            await native.hang_up()
        for xxl in self.xxls:
            await xxl.stop()
        await self.http.close()

    async def start(self):
        self.node = await self._node.enter_async_context(running(self.settings, self.clock))
        self.engine = self.node.engine
        await self.engine.leadership.pass_once()
        await self.settle()

    async def stop(self):
        await self._node.aclose()

    async def crash(self):
        """Nothing more is committed, and nothing is handed over."""
        await self.engine.end_loops()
        await self.stop()

    def seconds(self, instant):
        ms = instant if isinstance(instant, int) else to_ms(datetime.fromisoformat(instant))
        return (ms - self.start_ms) / 1000

    def set_clock(self, seconds):
        self.clock.ms = self.start_ms + round(seconds * 1000)

    async def jump(self, seconds):
        """Move the clock in one step, as after a stall."""
        self.set_clock(seconds)
        await self.settle()

    async def go(self, seconds, step=1):
        """Move the clock as time passes: stopping just before each step's due times, and on them."""
        while (now := self.seconds(self.clock.ms)) < seconds:
            stop = min((now // step + 1) * step, seconds)
            if now < stop - 0.1:
                await self.jump(stop - 0.1)
            await self.jump(stop)

    async def settle(self):
        """Returns when the node and the fake executors have done all that they would do at this time."""
        host = self.engine.host

        async def one_round():
            before = self._activity()
            await self.engine.catch_up()
            barriers = asyncio.gather(*(native.report() for native in self.natives if native.connected))
            while not barriers.done():
                host.hurry()
                await asyncio.wait([barriers], timeout=0.002)
            return await self.engine.catch_up() and before == self._activity() and not self._awaits_an_answer()

        await until(one_round, "the node to settle")

    def _activity(self):
        return self.engine.host.stats.activity, [len(fake.got) for fake in (*self.natives, *self.xxls)]

    def calls_under_way(self):
        """The addresses of the XXL executors that have not answered one."""
        return {executor.name for app in self.engine.host.apps.values() for executor in app.calls_under_way()}

    def _awaits_an_answer(self):
        return self.calls_under_way() - {xxl.address for xxl in self.xxls if xxl.silent or "kill" in xxl.answers}

    async def set_wall_clock(self, seconds):
        """As an administrator would: it shows another time, and none has passed."""
        self.clock.set(self.start_ms + round(seconds * 1000))
        await self.engine.lease.beat()
        await self.engine.leadership.pass_once()
        await self.settle()

    async def restart(self, at, *executors):
        await self.crash()
        self.set_clock(at)
        await self.start()
        await self.reconnect(*executors)

    async def reconnect(self, *executors):
        for executor in executors:
            await executor.hang_up()
            await executor.connect()
        await self.settle()

    async def cut(self, executor):
        """Its link goes without a word, and it goes on working."""
        await executor.hang_up()
        await self.until_offline(executor.id)

    async def incidents(self):
        """The open ones, as the alerts see them now: cause and job."""
        await self.node.services.alerts.alerting.pass_once()
        return sorted(
            (each["cause"], each["job"]) for each in (await self.call("GET", "incidents", state="open"))["items"]
        )

    async def problems(self):
        return [each["text"] for each in (await self.call("GET", "doctor"))["items"] if each["level"] == "problem"]

    async def is_online(self, name):
        return any(each["name"] == name and each["online"] for each in (await self.call("GET", "executors"))["items"])

    async def until_offline(self, name):
        async def is_offline():
            return not await self.is_online(name)

        await until(is_offline, f"{name} to be offline")

    async def call(self, method, path, body=None, *, token=ADMIN_TOKEN, expect=None, headers=(), **query):
        path = path if path.startswith("/") else f"/api/v1/{path}"
        headers = {**({"Authorization": f"Bearer {token}"} if token else {}), **dict(headers)}
        content = {"data": body} if isinstance(body, bytes) else {"json": body}
        async with self.http.request(method, self.url + path, headers=headers, params=query, **content) as response:
            text = await response.text()
            assert response.status == expect if expect else response.status < 300, (response.status, text)
            return await response.json() if response.content_type == "application/json" and text else text

    async def app(self, name, **fields):
        entry = {"name": name, "token": f"{name}-token", "xxl_token": "xxl-secret", **fields}
        await self.call("POST", "apply", {"apps": [entry]})

    async def job(self, name="job", app="shop", **fields):
        handler = {} if "script" in fields else {"handler": "work"}
        await self.call("POST", "apply", {"jobs": [{"app": app, "name": name, **handler, **fields}]})
        await self.settle()

    async def act(self, verb, job="job", app="shop", body=None, **options):
        answer = await self.call("POST", f"apps/{app}/jobs/{job}/{verb}", body, **options)
        await self.settle()
        return answer

    async def trigger(self, job="job", app="shop", **body):
        """Returns the first run's id."""
        return (await self.act("trigger", job, app, body))["runs"][0]["id"]

    async def kill(self, run_id):
        answer = await self.call("POST", f"runs/{run_id}/kill")
        await self.settle()
        return answer["runs"]

    async def run(self, run_id):
        return await self.call("GET", f"runs/{run_id}")

    async def outcome(self, run_id):
        run = await self.run(run_id)
        return run["state"], run["reason"]

    async def runs(self, job="job", app="shop"):
        """Those that are due by now, earliest first."""
        items = (await self.call("GET", "runs", app=app, job=job, limit=1000))["items"]
        due = [run for run in items if self.seconds(run["due_at"]) <= self.seconds(self.clock.ms)]
        return sorted(due, key=lambda run: (run["due_at"][:19], self.seconds(run["due_at"]), run["id"]))

    async def record(self, job="job", app="shop"):
        return [(self.seconds(run["due_at"]), run["state"], run["reason"]) for run in await self.runs(job, app)]

    async def native(self, name="a", app="shop", **options):
        self.natives.append(native := FakeNative(self, name, app, **options))
        native.answer = await native.connect()
        await self.settle()
        return native

    async def xxl(self, app="shop", *, register=True, **options):
        self.xxls.append(xxl := FakeXxl(self, app, **options))
        await xxl.start()
        if register:
            assert (await xxl.register())["code"] == 200
        return xxl
