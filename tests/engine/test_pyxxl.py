"""The pyxxl package, unchanged, as a process of its own against a server process."""

import subprocess
import sys

from tests.support.waiting import free_port, wait_for
from tickwheel.model.documents import validate_document
from tickwheel.model.runs import OPEN

PROGRAM = """
import asyncio, sys
from pyxxl import ExecutorConfig, PyxxlRunner
from pyxxl.ctx import g

app = PyxxlRunner(ExecutorConfig(
    xxl_admin_baseurl=sys.argv[1] + "/xxl-job-admin/api/", executor_app_name="shop", access_token="xxl-secret",
    executor_listen_host="127.0.0.1", executor_listen_port=int(sys.argv[2]),
    executor_url="http://127.0.0.1:" + sys.argv[2],
))

@app.register(name="greet")
async def greet():
    run = g.xxl_run_data
    g.logger.info("greeting %s", run.executorParams)
    return f"hello {run.executorParams} {run.broadcastIndex}/{run.broadcastTotal}"

@app.register(name="fail")
async def fail():
    raise ValueError("out of stock")

@app.register(name="hang")
async def hang():
    await asyncio.sleep(3600)

app.run_executor()
"""

JOBS = {
    "greet": {"handler": "greet", "params": "世界", "every": "1s", "route": "failover"},
    "fail": {"handler": "fail"},
    "unknown": {"handler": "unknown"},
    "slow": {"handler": "hang", "timeout": "1s"},
    "endless": {"handler": "hang", "route": "busyover"},
}


def test_pyxxl_runs_fails_times_out_is_killed_shows_its_log_and_leaves(server, tmp_path):
    client = server.client
    jobs = [{"app": "shop", "name": name, "grace": "1m", **fields} for name, fields in JOBS.items()]
    client.apply(validate_document({"apps": [{"name": "shop", "xxl_token": "xxl-secret"}], "jobs": jobs}))
    process = subprocess.Popen([sys.executable, "-c", PROGRAM, server.url, str(free_port())], cwd=tmp_path)

    def ended(job):
        return wait_for(lambda: [run for run in client.runs(app="shop", job=job) if run.state not in OPEN])[0]

    try:
        greeted = ended("greet")
        assert (greeted.state, greeted.message) == ("succeeded", "hello 世界 0/1")
        assert "greeting 世界" in client.log(greeted.id).text

        ids = {name: client.trigger("shop", name)[0].id for name in ("fail", "unknown", "slow", "endless")}
        wait_for(lambda: client.run(ids["endless"]).state == "running")
        client.kill(ids["endless"])
        assert {name: (ended(name).state, ended(name).reason) for name in ids} == {
            "fail": ("failed", "handler_error"),
            "unknown": ("failed", "refused"),
            "slow": ("timed_out", "timeout"),
            "endless": ("killed", "kill"),
        }
        assert "out of stock" in ended("fail").message

        process.terminate()
        wait_for(lambda: not list(client.executors()))
    finally:
        process.kill()
        process.wait()
