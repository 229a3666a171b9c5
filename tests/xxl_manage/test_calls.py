"""XXL-JOB's management calls, made as its clients make them."""

import asyncio

from tests.support.world import ADMIN_PASSWORD, START
from tickwheel.store.definitions.jobs import jobs_by_id

JOB = {
    "jobGroup": 1,
    "jobDesc": "关闭订单",
    "author": "wang",
    "scheduleType": "CRON",
    "scheduleConf": "0/10 * * * * ?",
    "misfireStrategy": "DO_NOTHING",
    "executorRouteStrategy": "ROUND",
    "executorHandler": "work",
    "executorBlockStrategy": "SERIAL_EXECUTION",
    "glueType": "BEAN",
}


class Script:
    def __init__(self, world, prefix="/xxl-job-admin"):
        self.world, self.prefix, self.cookie = world, prefix, ""

    async def send(self, path, fields, method="POST", **headers):
        where = {"data" if method == "POST" else "params": fields}
        url, headers = self.world.url + self.prefix + path, {"Cookie": self.cookie, **headers}
        async with self.world.http.request(method, url, headers=headers, **where) as response:
            assert (response.status, response.content_type) == (200, "application/json")
            self.cookie = response.headers.get("Set-Cookie", self.cookie).partition(";")[0]
            return await response.json()

    async def __call__(self, path, **fields):
        answer = await self.send(path, fields)
        assert answer.get("code", 200) == 200, answer
        return answer["data"]

    async def refusal(self, path, **fields):
        answer = await self.send(path, fields)
        assert answer["code"] == 500
        return answer["msg"]

    async def add(self, **fields):
        return int(await self("/jobinfo/add", **JOB | fields))

    async def job(self, job_id):
        return next(row for row in await self("/jobinfo/pageList", length=100) if row["id"] == job_id)


async def log_in(world, name="admin", password=ADMIN_PASSWORD, path="/login", **options):
    script = Script(world, **options)
    await script(path, userName=name, password=password)
    return script


async def test_a_starter_registers_its_group_and_jobs(world):
    await world.app("a-billing-x")
    script = await log_in(world)
    assert script.cookie.startswith("XXL_JOB_LOGIN_IDENTITY=")
    for _ in range(2):
        await script("/jobgroup/save", appname="billing", title="计费", addressType=0)
    executor = await world.xxl("billing")
    group, _ = await script("/jobgroup/pageList", appname="billing")
    assert (group["title"], group["registryList"]) == ("计费", [executor.address])
    answer = await script.send("/jobinfo/add", JOB | {"jobGroup": group["id"], "triggerStatus": 1})
    await script.add(jobGroup=group["id"], executorHandler="other", jobDesc="work")
    listed = await script.send("/jobinfo/pageList", {"jobGroup": group["id"], "executorHandler": "WORK"})
    assert (listed["recordsTotal"], str(listed["data"][0]["id"])) == (1, answer["content"])
    await world.go(10)
    assert [(run["jobId"], run["executorHandler"]) for run in executor.got] == [(int(answer["content"]), "work")]
    (row,) = await script("/jobinfo/pageList", triggerStatus=1)
    assert (row["triggerLastTime"], row["triggerNextTime"]) == (START + 10_000, START + 20_000)


async def test_a_trigger_of_a_job_without_a_schedule_waits_for_an_executor(sqlite_world):
    world, script = sqlite_world, await log_in(sqlite_world)
    ids = [await script.add(scheduleType="NONE"), await script.add()]
    await script("/jobinfo/update", **JOB | {"id": ids[1], "scheduleType": "NONE"})
    for job_id in ids:
        await script("/jobinfo/trigger", id=job_id)
    await world.go(60, step=20)
    executor = await world.native()
    assert len(executor.got) == 2


async def test_the_new_dialect(sqlite_world):
    script = await log_in(sqlite_world, path="/auth/doLogin", prefix="")
    assert script.cookie.startswith("xxl_job_login_token=")
    ids = [await script("/jobinfo/insert", **JOB) for _ in range(3)]
    await script("/jobinfo/start", **{"ids[]": ids[1]})
    page = await script("/jobinfo/pageList", offset=1, pagesize=1, jobDesc="", triggerStatus=-1)
    assert (page["total"], [(str(row["id"]), row["triggerStatus"]) for row in page["data"]]) == (3, [(ids[1], 1)])
    await script("/jobinfo/stop", **{"ids[]": ids[1]})
    await script("/jobinfo/delete", **{"ids[]": ids[0]})
    assert (await script("/jobinfo/pageList", triggerStatus=0))["total"] == 2
    await script("/jobgroup/insert", appname="mail", title="m", addressType=1, addressList="http://127.0.0.1:1/")
    await script("/jobgroup/update", id=2, appname="mail", title="post", addressType=0)
    assert (await script("/jobgroup/loadById", id=2))["title"] == "post"
    await script("/jobgroup/delete", **{"ids[]": 2})
    times = await script("/jobinfo/nextTriggerTime", scheduleType="CRON", scheduleConf="0 0 2 * * ?")
    assert times == [f"2030-01-0{day} 02:00:00" for day in range(1, 6)]
    cookie = script.cookie
    await script("/auth/logout")
    script.cookie = cookie
    assert "not login" in await script.refusal("/jobinfo/pageList")


async def test_one_off_jobs_share_a_description_and_remove_themselves(world):
    scripts = await asyncio.gather(*(log_in(world) for _ in range(8)))
    executor = await world.xxl(auto=False)
    once = {"scheduleConf": "5 0 0 1 1 ? 2030", "triggerStatus": 1}
    ids = await asyncio.gather(*(script.add(**once) for script in scripts))
    await world.go(5)
    assert sorted(run["jobId"] for run in executor.got) == sorted(set(ids)) == sorted(ids)
    for run in executor.got:
        for _ in range(2):
            await scripts[0]("/jobinfo/remove", id=run["jobId"])
        await executor.callback(run["logId"])
    await world.settle()
    assert {(await world.run(run["logId"]))["state"] for run in executor.got} == {"succeeded"}
    assert (await scripts[0]("/jobinfo/pageList"), executor.called("kill")) == ([], [])
    await world.jump(40 * 86_400)
    await world.node.services.retention.pass_once()
    async with world.engine.db.read() as tx:
        assert await jobs_by_id(tx, ids) == []


async def test_a_fixed_rate_waits_a_whole_period_from_its_start(sqlite_world):
    script = await log_in(sqlite_world)
    job_id = await script.add(scheduleType="FIX_RATE", scheduleConf=1800)
    await sqlite_world.jump(100)
    await script("/jobinfo/start", id=job_id)
    assert (await script.job(job_id))["triggerNextTime"] == START + 1_905_000


async def test_an_update_keeps_what_xxl_job_has_no_words_for(sqlite_world):
    await sqlite_world.job(every="1500ms", overlap="allow", tags=["t"], alerts={"remind_every": "1h"})
    script = await log_in(sqlite_world)
    before = await sqlite_world.call("GET", "apps/shop/jobs/job")
    await script("/jobinfo/update", **await script.job(1) | {"executorParam": "x", "alarmEmail": "a@x.cn"})
    after = await sqlite_world.call("GET", "apps/shop/jobs/job")
    assert {name for name in before if before[name] != after[name]} == {"params", "alerts", "description", "version"}
    assert (after["alerts"]["remind_every"], after["alerts"]["mail_to"]) == ("1h", ["a@x.cn"])


async def test_children_scripts_and_triggers(sqlite_world):
    await sqlite_world.app("shop", xxl_scripts=True)
    script, executor = await log_in(sqlite_world), await sqlite_world.xxl()
    child = await script.add(glueType="GLUE_SHELL")
    await script("/jobcode/save", id=child, glueSource="echo hi", glueRemark="first")
    parent = await script.add(childJobId=child, executorParam="own")
    assert (await script.job(parent))["childJobId"] == str(child)
    assert "cycle" in await script.refusal("/jobinfo/update", **JOB, id=child, childJobId=parent)
    assert "not an executor" in await script.refusal("/jobinfo/trigger", id=parent, addressList="http://127.0.0.1:1/")
    await script("/jobinfo/trigger", id=parent, addressList=executor.address.rstrip("/"))
    await sqlite_world.go(1)
    assert [(run["executorParams"], run["glueSource"]) for run in executor.got] == [("", ""), ("", "echo hi")]
    await script("/jobinfo/update", **JOB, id=parent)
    assert (await script.job(parent))["childJobId"] == ""


async def test_runs_are_listed_read_killed_and_cleared(world):
    await world.job(overlap="allow")
    script, executor = await log_in(world), await world.xxl(auto=False)
    lines = ["one\n", "<b>\n"]
    executor.log_page = lambda body: {"logContent": "".join(lines[body["fromLineNum"] - 1 :]), "toLineNum": len(lines)}
    first, second = await world.trigger(), await world.trigger()
    await executor.callback(first, message="<i>")
    (row,) = await script("/joblog/pageList", jobId=1, logStatus=1)
    assert (row["id"], row["triggerCode"], row["handleCode"], row["handleMsg"]) == (first, 200, 200, "&lt;i&gt;")
    assert await script("/joblog/pageList", filterTime="2029-01-01 00:00:00 - 2029-12-31 23:59:59") == []
    page = await script("/joblog/logDetailCat", logId=second, fromLineNum=2)
    assert (page["logContent"], page["toLineNum"], page["end"]) == ("&lt;b&gt;\n", 2, False)
    page = await script("/joblog/logDetailCat", logId=first, fromLineNum=3)
    assert (page["logContent"], page["toLineNum"], page["end"]) == ("", 2, True)
    await world.jump(61)
    for kind, left in ((1, [second, first]), (5, [second, first]), (9, [second])):
        await script("/joblog/clearLog", jobGroup=1, jobId=0, type=kind)
        assert [row["id"] for row in await script("/joblog/pageList")] == left
    await script("/joblog/logKill", id=second)
    await world.settle()
    assert executor.called("kill") == [{"jobId": 1}]


async def test_the_calls_obey_our_permissions(sqlite_world):
    await sqlite_world.app("other")
    await sqlite_world.job("mine")
    await sqlite_world.job("theirs", "other")
    for role in ("viewer", "editor"):
        await sqlite_world.call("PUT", f"users/{role}", {"password": "a password", "roles": {"shop": role}})
    viewer, editor = [await log_in(sqlite_world, role, "a password") for role in ("viewer", "editor")]
    assert [row["id"] for row in await viewer("/jobinfo/pageList")] == [1]
    assert [row["id"] for row in await viewer("/jobgroup/pageList")] == [1]
    for path in ("add", "update", "remove", "stop", "trigger"):
        assert "may not" in await viewer.refusal(f"/jobinfo/{path}", **JOB, id=1)
        await editor.refusal(f"/jobinfo/{path}", **JOB | {"jobGroup": 2}, id=2)
    assert "may not" in await viewer.refusal("/joblog/clearLog", jobGroup=1, type=9)
    assert "may not" in await editor.refusal("/joblog/clearLog", jobGroup=0, type=9)
    assert "may not" in await editor.refusal("/joblog/pageList", jobGroup=2)
    assert "may not" in await editor.refusal("/jobgroup/save", appname="mine")
    assert "scripts" in await editor.refusal("/jobinfo/add", **JOB | {"glueType": "GLUE_SHELL"})
    assert "no job 2" in await editor.refusal("/jobinfo/add", **JOB, childJobId=2)
    await editor.add()


async def test_neither_another_site_nor_the_consoles_cookie_changes_anything(sqlite_world):
    await sqlite_world.job(every="1h")
    script = await log_in(sqlite_world)
    for name, value in (
        ("Origin", "http://elsewhere.example"),
        ("Origin", "null"),
        ("Referer", "http://elsewhere.example/page"),
        ("Sec-Fetch-Site", "same-site"),
    ):
        assert "another site" in (await script.send("/jobinfo/stop", {"id": 1}, "GET", **{name: value}))["msg"]
    await sqlite_world.call("GET", "jobs", token=script.cookie.partition("=")[2], expect=401)
    console = await sqlite_world.node.services.users.log_in("admin", ADMIN_PASSWORD, face="console", address="")
    script.cookie = f"XXL_JOB_LOGIN_IDENTITY={console}"
    assert "not login" in await script.refusal("/jobinfo/stop", id=1)
    assert not (await sqlite_world.call("GET", "apps/shop/jobs/job"))["paused"]


async def test_bad_input_is_named_and_stores_nothing(sqlite_world):
    script = await log_in(sqlite_world)
    for fields, words in (
        ({"jobGroup": "x"}, "jobGroup: 'x'"),
        ({"jobGroup": 9}, "no group 9"),
        ({"jobDesc": " "}, "jobDesc"),
        ({"scheduleConf": "0 0 25 * * ?"}, "hour '25'"),
        ({"scheduleConf": "0 0 0 1 1 ? 2020", "triggerStatus": 1}, "no time left"),
        ({"scheduleType": "FIX_RATE", "scheduleConf": 0}, "fixed rate '0'"),
        ({"executorRouteStrategy": "NEAREST"}, "route strategy 'NEAREST'"),
        ({"executorHandler": ""}, "handler"),
        ({"childJobId": "7"}, "no job 7"),
    ):
        assert words in await script.refusal("/jobinfo/add", **JOB | fields)
    assert await script("/jobinfo/pageList") == []
    stranger = Script(sqlite_world)
    assert "wrong" in await stranger.refusal("/login", userName="admin", password="123456")
    assert stranger.cookie == ""


async def test_a_sloppy_cron_is_stored_with_the_times_that_xxl_job_gives_it(sqlite_world):
    script = await log_in(sqlite_world)
    job = await script.job(await script.add(scheduleConf="0 0,30, 9 ? * MON/2"))
    assert job["scheduleConf"] == "0 0,30 9 ? * MON"
