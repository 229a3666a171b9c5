"""An executor beside a program's own threads. With TICKWHEEL_SERVER and TICKWHEEL_TOKEN set: python threaded.py"""

import queue

from tickwheel import Executor, Run

executor = Executor("reports")
requests: queue.Queue[str] = queue.Queue()


@executor.job(every="1s")
def ask_for_report(run: Run) -> None:
    requests.put(run.due_at.isoformat())


if __name__ == "__main__":
    with executor:
        for _ in range(2):
            print("making the report of", requests.get())
