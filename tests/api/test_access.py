"""Closed by default, and an app's token opens that app's jobs and no scripts."""

import re
import stat
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.waiting import until
from tickwheel import wire

SCRIPT = {"language": "shell", "source": "echo secret"}


@pytest.fixture
def world(sqlite_world):
    return sqlite_world


async def test_every_route_but_the_health_checks_needs_a_token(world):
    document = await world.call("GET", "/openapi.json", token=None)
    routes = [(method, path) for path, methods in document["paths"].items() for method in methods]
    assert len(routes) > 20
    for method, path in routes:
        for token in (None, "default_token", "xxl-secret"):
            expected = 200 if path in ("/healthz", "/readyz") else 401
            await world.call(method, re.sub("{[^}]*}", "1", path), token=token, expect=expected)
    for name in re.findall(r"#/components/schemas/([\w-]+)", str(document)):
        assert name in document["components"]["schemas"]


async def test_without_a_token_given_one_is_made_up_and_shown_once(sqlite_world, capsys, tmp_path):
    world = sqlite_world
    await world.stop()
    path = tmp_path / "fresh.db"
    world.settings = replace(world.settings, admin_token=None, admin_password=None, db=f"sqlite:///{path}")
    await world.start()
    (token,) = re.findall(r"TICKWHEEL_TOKEN=(\S+)", capsys.readouterr().out)
    await world.stop()
    await world.start()
    assert capsys.readouterr().out == ""
    await world.call("GET", "jobs", token=token)
    for file in Path(tmp_path).glob("fresh.db*"):
        assert token.encode() not in file.read_bytes()
        assert file.suffix == ".lock" or stat.S_IMODE(file.stat().st_mode) == 0o600


async def test_an_apps_token_declares_triggers_and_reads_its_own_jobs_only(world):
    await world.app("other")
    await world.job("theirs", "other")
    theirs = await world.trigger("theirs", "other")
    mine = {"token": "shop-token"}
    await world.call("PUT", "apps/shop/jobs/job", {"handler": "work"}, **mine)
    await world.act("trigger", **mine)
    assert [each["app"] for path in ("jobs", "runs") for each in (await world.call("GET", path, **mine))["items"]] == [
        "shop"
    ] * 2
    for path in (f"runs/{theirs}", f"runs/{theirs}/log", f"runs/{theirs}/fire"):
        await world.call("GET", path, expect=404, **mine)
    await world.job("filed")
    for method, path, body in (
        ("GET", "apps/other/jobs/theirs", None),
        ("GET", "apps/nowhere/jobs/theirs", None),
        ("POST", "apps/other/jobs/theirs/trigger", None),
        ("POST", "apply", {"jobs": [{"app": "other", "name": "x", "handler": "work"}]}),
        ("POST", "apply", {"apps": [{"name": "shop", "xxl_scripts": True}]}),
        ("POST", "apps/shop/token", None),
        ("POST", "apps/shop/jobs/filed/pause", None),
        ("PUT", "apps/shop/jobs/filed", {"handler": "work", "paused": True}),
        ("DELETE", "apps/shop/jobs/filed", None),
        ("POST", f"runs/{await world.trigger('filed')}/kill", None),
        ("GET", "export", None),
        ("GET", "nodes", None),
        ("GET", "/metrics", None),
    ):
        await world.call(method, path, body, expect=403, **mine)


@pytest.mark.parametrize("code", [{"script": SCRIPT}, {"handler": "command", "params": "echo secret"}])
async def test_an_apps_token_cannot_write_run_or_read_a_script_or_command(world, code):
    mine = {"token": "shop-token"}
    await world.job(**code)
    await world.call("PUT", "apps/shop/jobs/new", code, expect=403, **mine)
    await world.call("PUT", "apps/shop/jobs/job", {"handler": "work"}, expect=403, **mine)
    await world.act("trigger", expect=403, **mine)
    assert "secret" not in str(await world.call("GET", "jobs", **mine))
    assert (await world.native(jobs=[{"name": "new", **code}])).answer.permanent


async def test_a_script_goes_only_to_a_native_executor_that_offers_its_language(world):
    plain = await world.native("a")
    await world.job(script=SCRIPT, route="first")
    await world.trigger()
    allowing = await world.native("b", handlers=["script:shell"])
    assert (plain.got, [order.script for order in allowing.got]) == ([], [wire.Script(**SCRIPT)])


async def test_an_executor_needs_its_own_apps_token_and_loses_its_link_with_it(world):
    await world.app("other")
    for token in ("wrong", "other-token", "xxl-secret"):
        assert (await world.native(token=token)).answer.permanent
    executor = await world.native()
    new = (await world.call("POST", "apps/shop/token"))["token"]
    await until(lambda: not executor.connected)
    assert (await executor.connect()).permanent
    executor.token = new
    assert isinstance(await executor.connect(), wire.Welcome)


async def test_two_apps_cannot_share_a_token(world):
    refusal = await world.call("POST", "apply", {"apps": [{"name": "other", "token": "shop-token"}]}, expect=422)
    assert "apps[0].token" in refusal["detail"]
    assert "shop-token" not in refusal["detail"]
