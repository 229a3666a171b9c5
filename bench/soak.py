"""`python -m bench.soak`: a long steady load with retention at work, to see that memory and the database stay flat.

Each job fires every second and keeps 60 fires, so the database should level off once runs are ten minutes old, which
is the least that any run is kept. It prints a line every few minutes, with lateness as the server recorded it.
"""

import argparse
import sys
import time
from pathlib import Path

from bench.contenders import Tickwheel
from tests.support.databases import sql
from tickwheel import Executor, Run
from tickwheel.model.documents import validate_document

executor = Executor("soak")


@executor.handler("noop")
async def noop(run: Run) -> None:
    pass


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.soak", description=__doc__)
    parser.add_argument("--rate", type=int, default=500, help="runs a second")
    parser.add_argument("--minutes", type=int, default=60)
    parser.add_argument("--every", type=int, default=5, help="minutes between lines")
    parser.add_argument("--phase", type=int, default=0, help="milliseconds into each second at which the jobs are due")
    options = parser.parse_args()
    with Tickwheel("native", "sqlite") as node:
        server = node.server
        job = {"app": "soak", "handler": "noop", "every": 1, "keep": {"count": 60}}
        job["start_at"] = f"2000-01-01T00:00:00.{options.phase:03}Z"
        server.client.apply(validate_document({"apps": [{"name": "soak"}]}))
        command = [sys.executable, "-m", "tickwheel", "executor", "bench.soak:executor"]
        settings = {"TICKWHEEL_SERVER": server.url, "TICKWHEEL_TOKEN": server.token}
        node.spawn("receiver", command, lambda: list(server.client.executors()), **settings)
        server.client.apply(validate_document({"jobs": [{**job, "name": f"j{i}"} for i in range(options.rate)]}))

        began = time.monotonic()
        print("minute  server MB  database MB  runs stored  succeeded  other endings  over 1 s late", flush=True)
        for minute in range(options.every, options.minutes + 1, options.every):
            time.sleep(max(began + minute * 60 - time.monotonic(), 0))
            memory = sum(process.memory_info().rss for process in node.processes("server"))
            size = sum(file.stat().st_size for file in Path(node.folder).glob("tickwheel.db*"))
            ((stored,),) = sql(server.db_url, "SELECT count(*) FROM tw_runs")
            totals = "sum(run_count * (state = 'succeeded')), sum(run_count * (state != 'succeeded')), sum(late_count)"
            ((succeeded, others, late),) = sql(server.db_url, f"SELECT {totals} FROM tw_totals")
            line = f"{minute:6}  {memory >> 20:9}  {size >> 20:11}  {stored:11}  {succeeded:9}  {others:13}  {late:13}"
            print(line, flush=True)


if __name__ == "__main__":
    main()
