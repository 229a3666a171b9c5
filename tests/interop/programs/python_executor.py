"""Arguments: the admin's address, the app, the token and the port."""

import asyncio
import sys

from pyxxl import ExecutorConfig, PyxxlRunner
from pyxxl.ctx import g

admin, app, token, port = sys.argv[1:]
runner = PyxxlRunner(
    ExecutorConfig(
        xxl_admin_baseurl=f"{admin}/api/",
        executor_app_name=app,
        access_token=token or None,
        executor_listen_host="127.0.0.1",
        executor_listen_port=int(port),
        executor_url=f"http://127.0.0.1:{port}",
    )
)


@runner.register(name="greet")
async def greet():
    run = g.xxl_run_data
    g.logger.info("greeting %s", run.executorParams)
    return f"hello {run.executorParams} {run.broadcastIndex}/{run.broadcastTotal}"


@runner.register(name="fail")
async def fail():
    g.logger.info("counting %s", g.xxl_run_data.executorParams)
    raise ValueError("out of stock")


@runner.register(name="sleep")
async def sleep():
    seconds = g.xxl_run_data.executorParams
    g.logger.info("going to sleep")
    await asyncio.sleep(int(seconds))
    return f"slept {seconds}"


runner.run_executor()
