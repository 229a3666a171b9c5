"""The no-op handlers that `bench.executor` measures. Each returns the instant at which it ran."""

import sys
import time

from tickwheel import Executor, Run

executor = Executor("bench")


@executor.handler("async")
async def in_a_task(run: Run) -> str:
    return str(time.monotonic())


@executor.handler("thread", isolation="thread")
def in_a_thread(run: Run) -> str:
    return str(time.monotonic())


@executor.handler("process")
def in_a_process(run: Run) -> str:
    return str(time.monotonic())


def serve_pyxxl(admin: str, port: int, folder: str) -> None:
    from pyxxl import ExecutorConfig, PyxxlRunner

    runner = PyxxlRunner(
        ExecutorConfig(
            xxl_admin_baseurl=admin,
            executor_app_name="bench",
            executor_listen_host="127.0.0.1",
            executor_listen_port=port,
            executor_url=f"http://127.0.0.1:{port}",
            executor_log_path=f"{folder}/pyxxl.log",
            log_local_dir=folder,
            dotenv_try=False,
        )
    )

    @runner.register(name="async")
    async def in_a_task() -> str:
        return str(time.monotonic())

    @runner.register(name="thread")
    def in_a_thread() -> str:
        return str(time.monotonic())

    runner.run_executor()


if __name__ == "__main__":
    serve_pyxxl(sys.argv[1], int(sys.argv[2]), sys.argv[3])
