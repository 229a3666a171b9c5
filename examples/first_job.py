"""A first job. From this folder: tickwheel dev first_job:executor"""

from tickwheel import Executor, Run

executor = Executor("hello")


@executor.job(every="2s")
def greet(run: Run) -> str:
    print("hello from a worker process")
    return f"greeted at {run.due_at:%H:%M:%S}"
