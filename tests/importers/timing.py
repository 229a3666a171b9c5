"""Times `tickwheel import xxl-job` on 10,000 jobs: python -m tests.importers.timing"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.importers.old_admin import OldDatabase, job_row
from tests.support.databases import Mysql
from tests.support.server import ServerProcess
from tickwheel.store.sql.database import chunks

JOBS = 10_000
APPS = 20


def _job(n):
    """All are started, with 1,440 different crons. One in ten is a script, and one in twenty has a child."""
    script = {} if n % 10 else {"glue_type": "GLUE_SHELL", "glue_source": f"echo {n}\n" * 50}
    return job_row(
        n,
        job_group=n % APPS + 1,
        desc=f"对账 {n % 5000}",
        cron=f"0 {n % 60} {n // 60 % 24} * * ?",
        trigger_next_time=(int(time.time()) // 86_400 + 1) * 86_400_000 + n % 1440 * 60_000,
        child_jobid=str(n + APPS) if n % 20 == 1 and n % 400 < 380 else None,
        **script,
    )


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        Mysql() as mysql,
        ServerProcess(f"sqlite:///{folder}/tickwheel.db", Path(folder)) as server,
    ):
        old = OldDatabase(mysql.new_database())
        old.add("group", *({"id": n, "app_name": f"app{n}", "address_type": 0} for n in range(2, APPS + 1)))
        for part in chunks(range(1, JOBS + 1)):
            old.jobs(*map(_job, part))

        def cpu_seconds():
            return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), sum(node.cpu_times()[:2])

        node = psutil.Process(server.process.pid)
        env = os.environ | {"TICKWHEEL_SERVER": server.url, "TICKWHEEL_TOKEN": server.token}
        command = [sys.executable, "-m", "tickwheel", "import", "xxl-job", old.url, "--zone", "UTC", "--xxl-token", "t"]
        began, before = time.monotonic(), cpu_seconds()
        subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)
        elapsed, after = time.monotonic() - began, cpu_seconds()
        stored = sum(app.jobs for app in server.client.apps())
        assert stored == JOBS, stored
        print(
            f"{stored} jobs in {elapsed:.1f} s;"
            f" CPU: the command {after[0] - before[0]:.1f} s, the server {after[1] - before[1]:.1f} s"
        )


if __name__ == "__main__":
    main()
