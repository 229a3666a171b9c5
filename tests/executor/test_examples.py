import json
import os
import re
import signal
import urllib.request

import pytest

from tests.executor.harness import EXAMPLES, App, alive
from tests.support.waiting import wait_for
from tickwheel.client import Client


def dev(launch, *arguments, **keywords):
    return launch("-m", "tickwheel", "dev", *arguments, "--temporary", "--port", "0", **keywords)


def client_of(program):
    program.says("connected to")
    return Client(*re.search(r"TICKWHEEL_SERVER=(\S+) TICKWHEEL_TOKEN=(\S+)", program.output).groups())


def test_dev_fires_a_first_job_and_leaves_nothing_behind(launch, tmp_path):
    project, temporary = tmp_path / "project", tmp_path / "temporary"
    project.mkdir(), temporary.mkdir()
    (project / "jobs.py").write_text((EXAMPLES / "first_job.py").read_text())
    program = dev(launch, "jobs:executor", cwd=project, TMPDIR=str(temporary))
    program.says("hello from a worker process").says("of greet succeeded: greeted at")
    family = program.family()
    program.process.send_signal(signal.SIGINT)
    assert program.wait() == 0
    assert not any(map(alive, family))
    assert {path.name for path in project.iterdir()} <= {"jobs.py", "__pycache__"}
    assert not list(temporary.iterdir())


def test_dev_makes_a_job_for_each_handler_that_declares_none(launch):
    program = dev(launch, "sample:executor")
    with client_of(program) as client:
        client.trigger("sample", "fail")
    program.says("of fail failed: ValueError: no such customer")
    assert program.stop() == 0


def test_the_billing_example(shared_server, launch):
    app = App(shared_server, "billing", launch)
    launch("-m", "tickwheel", "executor", "billing:executor", cwd=EXAMPLES, **app.env).says("connected to")
    wait_for(lambda: list(app.client.jobs("billing")))
    run = app.ended(app.trigger("make_invoices"))
    assert (run.state, run.message, run.progress) == ("succeeded", "10 invoices", 1)
    assert "region cn is done" in app.log(run.id)


def test_the_shop_example(shared_server, launch, tmp_path):
    app = App(shared_server, "shop", launch)
    place = {"cwd": EXAMPLES, "SHOP_DB": str(tmp_path / "shop.db"), **app.env}
    launch("-m", "tickwheel", "executor", "shop:executor", **place).says("connected to")
    shop = launch("shop.py", **place)
    assert shop.wait() == 0
    assert shop.output.startswith("order 1 is paid: True\norder 2 is cancelled: True\norder 2 is paid: False\n")
    (summary,) = wait_for(lambda: list(app.client.runs("shop", "summary", state="succeeded")))
    assert summary.result == "49 tenants synced, 12620 rows"


def test_the_fastapi_example(shared_server, launch):
    app = App(shared_server, "web", launch)
    program = launch("-m", "uvicorn", "fastapi_app:app", "--port", "0", cwd=EXAMPLES, **app.env)
    url = re.search(r"running on (\S+)", program.says("Press CTRL+C").output)[1]

    def rates():
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/rates") as response:
            return json.load(response)

    assert "as_of" in wait_for(rates)
    program.stop()
    assert "Application shutdown complete" in program.output
    assert list(app.client.runs("web", state="succeeded"))


def test_the_threaded_example(shared_server, launch):
    app = App(shared_server, "reports", launch)
    program = launch("threaded.py", cwd=EXAMPLES, **app.env)
    assert program.wait() == 0
    assert program.output.count("making the report") == 2
    assert len(list(app.client.runs("reports", state="succeeded"))) >= 2


@pytest.fixture
def site(launch, tmp_path):
    place = {"cwd": EXAMPLES / "django_site", "SITE_DB": str(tmp_path / "site.db")}
    assert launch("-m", "django", "migrate", "--settings", "settings", **place).wait() == 0
    return place


def test_the_django_example(launch, site):
    program = dev(launch, "jobs:executor", "--django", "settings", **site)
    program.says("succeeded: purged 0 sessions").says("succeeded: counted 0 sessions")
    assert program.stop() == 0


def test_the_django_example_inside_the_web_process(shared_server, launch, site):
    app = App(shared_server, "site", launch)
    program = launch("-c", "import wsgi, time; time.sleep(600)", **site, **app.env)
    wanted = {"purged 0 sessions", "counted 0 sessions"}
    wait_for(lambda: {run.message for run in app.client.runs("site", state="succeeded")} == wanted)
    program.process.send_signal(signal.SIGINT)
    program.wait()
    wait_for(lambda: not any(executor.online for executor in app.client.executors("site")))


DJANGO_JOBS = """
import os
from asgiref.sync import sync_to_async
from django.db import connection
from tickwheel import Executor

executor = Executor(os.environ["APP"])

@executor.handler
def connect():
    stale = connection.connection is not None
    connection.ensure_connection()
    return "stale" if stale else "fresh"

@executor.handler
async def connect_async():
    return await sync_to_async(connect)()
"""


def test_djangos_stale_connections_are_closed_around_each_run(app, site, tmp_path):
    (tmp_path / "connecting.py").write_text(DJANGO_JOBS)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    app.executor("connecting:executor", "--django", "settings", "--processes", "1", PYTHONPATH=path, **site)
    assert [app.run(name).message for name in ("connect", "connect_async") * 2] == ["fresh"] * 4
