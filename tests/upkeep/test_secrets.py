"""A real server, executor and command line are given secrets, right and wrong. None comes out again."""

import json
import socket
from contextlib import ExitStack

import pytest
import urllib3
from sqlalchemy import make_url

from tests.executor.harness import Program
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for
from tickwheel.cli import main

MARK = "hushhush"
"""Part of every secret here."""
PROGRAM = """
from tickwheel import Executor
executor = Executor("shop")

@executor.job()
async def fail(run):
    raise ValueError("as planned")
"""
JOBS = """
apps: [{name: shop, token_env: APP_TOKEN, xxl_token_env: XXL_TOKEN, addresses: ["http://%s/"]}]
channels:
  - {name: hook, url_env: HOOK_URL, secret_env: HOOK_SECRET, default: true}
  - {name: chat, url_env: CHAT_URL, default: true}
  - {name: mail, url_env: MAIL_URL, default: true}
"""


@pytest.fixture
def nobody():
    """A host and port that refuse connections."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@pytest.fixture
def tickwheel(monkeypatch, capsys, caplog):
    def run(*arguments, status=0, **env):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
            for name, value in env.items():
                patch.setenv(name, value)
            main([str(argument) for argument in arguments])
        said = "".join(capsys.readouterr()) + caplog.text
        assert MARK not in said and stop.value.code == status, said
        return said

    return run


def assert_hidden(text):
    assert MARK not in text, [line for line in text.splitlines() if MARK in line]


@pytest.mark.parametrize("kind", ["postgresql", "mysql"])
def test_no_secret_comes_out_of_a_running_installation(kind, request, tickwheel, nobody, tmp_path, monkeypatch):
    database = request.getfixturevalue(kind)
    url = make_url(database.new_database())
    url = url.set(username=database.new_user(url.database, f"db-{MARK}"), password=f"db-{MARK}")
    db = url.render_as_string(hide_password=False)
    env = {
        **{name: f"{name}-{MARK}" for name in ("APP_TOKEN", "XXL_TOKEN", "HOOK_SECRET")},
        **{f"TICKWHEEL_{name}": f"admin-{MARK}" for name in ("TOKEN", "ADMIN_TOKEN", "ADMIN_PASSWORD")},
        "HOOK_URL": f"http://me:{MARK}@{nobody}/{MARK}?key={MARK}",
        "CHAT_URL": f"json://me:{MARK}@{nobody}/{MARK}",
        "MAIL_URL": f"mailto://me:{MARK}@{nobody}?from=a@example.com&to=b@example.com",
    }
    (tmp_path / "jobs.py").write_text(PROGRAM)
    (tmp_path / "jobs.yaml").write_text(JOBS % nobody)
    with ExitStack() as stack:
        log_format = "json" if kind == "mysql" else "text"
        server = stack.enter_context(ServerProcess(db, tmp_path, "--log-format", log_format, env=env))
        for name, value in {**env, "TICKWHEEL_SERVER": server.url}.items():
            monkeypatch.setenv(name, value)

        def call(method, path, body=None, token=env["TICKWHEEL_TOKEN"], **headers):
            headers = {"Authorization": f"Bearer {token}", "XXL-JOB-ACCESS-TOKEN": token, **headers}
            content = json.dumps(body) if isinstance(body, dict | list) else body
            answer = urllib3.request(method, server.url + path, body=content, headers=headers, retries=False)
            assert_hidden(f"{answer.headers}\n{answer.data.decode()}")
            return answer

        def executor(token):
            arguments, output = ["-m", "tickwheel", "executor", "jobs:executor"], tmp_path / f"{len(token)}.out"
            program = Program(arguments, output, tmp_path, {"TICKWHEEL_SERVER": server.url, "TICKWHEEL_TOKEN": token})
            stack.callback(program.end)
            return program

        assert "create" in tickwheel("apply", tmp_path / "jobs.yaml")
        tickwheel("apply", tmp_path / "jobs.yaml", XXL_TOKEN=f"new-{MARK}", HOOK_SECRET=f"new-{MARK}")
        for name in ("APP_TOKEN", "HOOK_URL", "HOOK_SECRET", "CHAT_URL"):
            tickwheel("apply", tmp_path / "jobs.yaml", status=1, **{name: f"not right {MARK}"})
        tickwheel("apps", "list", status=1, TICKWHEEL_TOKEN=f"wrong-{MARK}")
        executors = [executor(env["APP_TOKEN"]).says("connected to"), executor(f"wrong-{MARK}").says("refused")]

        for password in (f"ann-{MARK}", f"new-{MARK}"):
            assert call("PUT", "/api/v1/users/ann", {"password": password}).status == 200
        login = "https://me:" + MARK + "@" + nobody
        for path, body in (
            ("users/ann", {"password": MARK * 200}),
            ("users/ann", {"password": [MARK]}),
            ("users/ann", {"pasword": MARK}),
            ("users/ann", f'{{"password": "{MARK}'),
            ("channels/hook", {"url": [login], "secret": f"{MARK} "}),
            ("channels/hook", {"default": login}),
            ("channels/hook", json.dumps(login)),
        ):
            assert call("PUT", f"/api/v1/{path}", body).status == 422
        assert call("POST", "/api/v1/apply", {"apps": [{"name": "shop", "addresses": [login]}]}).status == 422
        for token in (f"new-{MARK}", f"wrong-{MARK}"):
            call("POST", "/api/registry", {"registryKey": "shop", "registryValue": login}, token)
            call("POST", "/api/callback", [{"token": token}], token)
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        for password in (f"wrong-{MARK}", f"admin-{MARK}"):
            answer = call("POST", "/xxl-job-admin/login", f"userName=admin&password={password}", **form)
        cookie = answer.headers["Set-Cookie"].partition(";")[0]
        assert b"shop" in call("GET", "/xxl-job-admin/jobgroup/pageList", token="", Cookie=cookie).data

        wait_for(lambda: call("GET", "/api/v1/apps/shop/jobs/fail").status == 200)
        name = next(each["name"] for each in call("GET", "/api/v1/executors").json()["items"] if "#" in each["name"])
        tickwheel("jobs", "trigger", "shop/fail", "--wait", "--executor", name, status=1)
        wait_for(lambda: server.log().count("alert_not_delivered channel") >= 3)
        for channel in ("hook", "chat", "mail"):
            assert call("POST", f"/api/v1/channels/{channel}/test").json()["delivered"] is False

        places = {"app": "shop", "job": "fail", "run_id": 1, "incident_id": 1, "name": "hook", "timer": "none"}
        for path, methods in call("GET", "/openapi.json").json()["paths"].items():
            if "get" in methods:
                assert call("GET", path.format(**places)).status < 500
        for command in ("export", "audit", "nodes", "apps show shop", "apps refusals", "users list", "tokens list"):
            assert tickwheel(*command.split())
        tickwheel("db", "upgrade", "--db", db)
        tickwheel("db", "upgrade", "--db", db.replace("db-", "wrong-"), status=1)
        tickwheel("doctor", "--db", db.replace("db-", "wrong-"), status=1)
        assert executors[0].stop() == 0 and server.stop() == 0
        assert_hidden(server.log() + "".join(each.output for each in executors))
        assert cookie.partition("=")[2] not in server.log()


@pytest.mark.parametrize(
    "written",
    ["{}://me:{}@{}/db", "{}://me:{}/x@{}/db", "{}://me:{},x@{}/db", "{}://me:{}?x#@{}/db", "{}:/me:{}@{}/db"],
)
def test_a_url_with_a_password_is_never_printed_however_it_is_mistyped(written, tickwheel, nobody, tmp_path):
    server = written.format("http", MARK, nobody)
    tickwheel("apps", "list", status=1, TICKWHEEL_SERVER=server)
    tickwheel("executor", "--app", "shop", "--allow", "shell", status=1, TICKWHEEL_SERVER=server, TICKWHEEL_TOKEN="t")
    for scheme in ("postgresql", "mysql"):
        db = written.format(scheme, MARK, nobody)
        tickwheel("db", "upgrade", "--db", db, status=1)
        tickwheel("db", "backup", tmp_path / "backup", "--db", db, status=1)
    tickwheel(
        "import", "xxl-job", db, "--zone", "UTC", "--xxl-token", MARK, status=1, TICKWHEEL_SERVER=f"http://{nobody}"
    )
