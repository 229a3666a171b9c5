"""A cluster with one of everything, markup in every text, and people to look at it."""

import re
from dataclasses import dataclass
from html import unescape
from urllib.parse import urlencode

from tests.support.waiting import free_port, until
from tests.support.world import ADMIN_PASSWORD

PASSWORD = "a user's password"
MARKUP = """</textarea>'"><img src=x id=injected><b>confidential</b>{{7*7}}"""
JOB = "apps/shop/jobs/job"


@dataclass
class Answer:
    status: int
    text: str
    headers: object

    @property
    def words(self):
        return " ".join(unescape(re.sub("<[^>]*>", " ", self.text)).split())


class Visitor:
    """Speaks to the console as its pages do."""

    def __init__(self, world):
        self.world, self.cookie, self.csrf = world, "", "none yet"

    async def send(self, method, path, form=None, headers=()):
        headers = {"Cookie": self.cookie, "X-CSRF-Token": self.csrf, **dict(headers)}
        if form is not None:
            headers["Content-Type"] = "application/x-www-form-urlencoded"
        data = None if form is None else urlencode(form, doseq=True)
        url = f"{self.world.url}/{path}"
        async with self.world.http.request(method, url, data=data, headers=headers, allow_redirects=False) as response:
            return Answer(response.status, await response.text(), response.headers)

    async def get(self, path, expect=200, **options):
        answer = await self.send("GET", path, **options)
        assert answer.status == expect, answer.words
        return answer

    async def post(self, path, form=(), expect=204, **options):
        answer = await self.send("POST", path, dict(form), **options)
        assert answer.status == expect, answer.words
        return answer

    async def log_in(self, name="admin"):
        answer = await self.post("sign-in", {"name": name, "password": ADMIN_PASSWORD if name == "admin" else PASSWORD})
        self.cookie = answer.headers["Set-Cookie"].partition(";")[0]
        self.csrf = re.search('data-csrf="(.*?)"', (await self.get("account")).text)[1]
        return self


async def add_user(world, name, **rights):
    await world.call("PUT", f"users/{name}", {"password": PASSWORD, **rights})
    return await Visitor(world).log_in(name)


async def stock(world):
    """Gives what the parameters of paths stand for."""
    await world.app("shop", description=MARKUP)
    await world.app("other")
    await world.call("POST", "apply", {"calendars": [{"name": "ours", "holidays": ["2030-05-01"]}]})
    await world.call("PUT", "channels/ours", {"url": f"json://127.0.0.1:{free_port()}/"})
    await world.call("PUT", "users/ours", {"password": PASSWORD})
    native = await world.native(MARKUP, auto=False)
    texts = {"description": MARKUP, "params": MARKUP, "owner": MARKUP, "tags": [MARKUP], "cron": "0 9 * * *"}
    await world.job(**texts, overlap="allow")
    await world.job(**texts | {"params": MARKUP + " again"}, overlap="allow")
    await world.job("child", depends_on=["job"])
    await world.job("script", script={"language": "shell", "source": f"echo {MARKUP}"})
    await native.finish(failed := await world.trigger(), "failed", MARKUP)
    await world.go(2)
    running = await world.trigger(params=MARKUP, executor=native.id)
    await native.report(logs=[[running, 0, MARKUP]])
    for timer in ("ours", MARKUP):
        pending = await world.trigger(after="1d", timer=timer, params=MARKUP)
    await world.job("list")
    await world.job("each", for_each="list")
    await native.give(listing := await world.trigger("list"), [MARKUP, 2])
    await native.finish(item := native.got[-2].run, "failed", MARKUP)
    stranger = {"registryGroup": "EXECUTOR", "registryKey": "shop", "registryValue": MARKUP}
    await world.call("POST", "/api/registry", stranger, headers={"XXL-JOB-ACCESS-TOKEN": "xxl-secret"})

    async def incidents():
        return (await world.call("GET", "incidents", job="job"))["items"]

    incident = (await until(incidents))[0]["id"]
    silence = await world.call("POST", "silences", {"app": "shop", "job": "child", "duration": "1h", "comment": MARKUP})
    named = {"app": "shop", "job": "job", "name": "ours", "timer": "ours", "executor": native.id}
    named |= {"pending": pending, "listing": listing, "item": item}
    return named | {"run_id": running, "failed": failed, "incident_id": incident, "silence_id": silence["id"]}
