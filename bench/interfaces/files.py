"""Large jobs files."""

import json
import random
import time
from collections.abc import Callable
from typing import Any

from bench.interfaces.rig import Rig
from tickwheel.cli.yamltext import dump_yaml

TARGET_SECONDS = 20
APPS = 20
ZONES = ("UTC", "Asia/Shanghai", "Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "Asia/Kolkata")


def idle_job(number: int) -> dict:
    """Hardly two are alike, and none is due within hours."""
    pick = random.Random(number)
    month = (time.gmtime().tm_mon + pick.randrange(1, 10)) % 12 + 1
    day = pick.choice([f"{pick.randint(1, 28)} {month} ?", f"? {month} MON-FRI", f"L {month} ?", f"? {month} 3#2"])
    job = {
        "cron": f"{pick.randrange(60)} {pick.randrange(60)} {pick.randrange(24)} {day}",
        "zone": pick.choice(ZONES),
        "handler": f"handler_{pick.randrange(300)}",
        "params": json.dumps({"tenant": number, "batch": pick.randrange(1000)}),
    }
    extras = {"retries": 3, "timeout": "90s", "description": f"对账 {number}", "tags": ["nightly"], "route": "failover"}
    return job | dict(pick.sample(sorted(extras.items()), pick.randrange(3)))


def _document(count: int) -> dict:
    return {
        "apps": [{"name": f"app{n}"} for n in range(APPS)],
        "jobs": [{"app": f"app{n % APPS}", "name": f"job-{n}", **idle_job(n)} for n in range(count)],
    }


def files(rig: Rig) -> None:
    """`apply` and `export` of 100,000 jobs, and what they do to busy jobs."""
    count = rig.sized(100_000)
    document, path = _document(count), rig.folder / "jobs.yaml"
    path.write_text(dump_yaml(document), encoding="utf-8")
    rig.start_busy_jobs()

    def step(what: str, action: Callable[[], Any]) -> Any:
        first = int(time.time())
        with rig.timed(f"{what}, {count:,} jobs", TARGET_SECONDS):
            result = action()
        rig.lateness("meanwhile", range(first, int(time.time()) + 1))
        return result

    said = step("tickwheel apply, all new", lambda: rig.command("apply", str(path)))
    assert f"{count + APPS} created".encode() in said, said[-200:]
    exported = step("tickwheel export", lambda: rig.command("export"))
    assert exported.count(b"name: job-") == count
    exported = step("GET /export", lambda: rig.get("/api/v1/export"))
    assert exported.count(b'"name":"job-') == count
    step("POST /apply, none changed", lambda: rig.apply(**document))
    for number, job in enumerate(document["jobs"]):
        job["cron"] = idle_job(count + number)["cron"]
    step("POST /apply, all changed", lambda: rig.apply(**document))
