"""Lists and filters over a long history. It is lopsided, since a filter is slow where it matches little or much."""

import time

from sqlalchemy import Insert, Subquery, case, insert, select, update

from bench.interfaces.files import idle_job
from bench.interfaces.rig import Rig, numbers, stored_runs
from tickwheel.model.users import UserBody
from tickwheel.service.people.access import digest
from tickwheel.store import cluster, tables

LIVELY_APPS = 50
QUIET_APPS = 12
"""These have only the oldest runs, and one job each."""
RUNS_A_JOB = 1500
"""Fewer than retention keeps."""
SPAN_MS = 20 * 86_400_000
VIEWER_TOKEN = "the-token-of-the-viewer"


def _runs(part: Subquery, *, first_id: int, count: int, jobs: int) -> Insert:
    """Ids of apps and jobs count from 1 in the order of the file. The first lively job has one run in 25."""
    n, step = part.c.n, max(SPAN_MS // count, 1)
    is_quiet = n < 200 * QUIET_APPS
    lively = case((n % 25 == 0, 0), else_=(n + n // 25) % jobs)
    due_at = n * step + (int(time.time() - 3600) * 1000 - SPAN_MS)
    state = case(
        (n == 3, "lost"),
        (n % 53 == 0, "failed"),
        (n % 7 == 0, "skipped"),
        (n % 9973 == 0, "timed_out"),
        else_="succeeded",
    )
    return stored_runs(
        id=n + first_id,
        app_id=case((is_quiet, n % QUIET_APPS), else_=lively // (jobs // LIVELY_APPS) + QUIET_APPS) + 1,
        job_id=case((is_quiet, n % QUIET_APPS), else_=lively + QUIET_APPS) + 1,
        state=state,
        due_at=due_at,
    )


def _store_runs(rig: Rig, count: int, jobs: int) -> None:
    counter = tables.counters.c
    [(taken,)] = rig.sql(select(counter.value).where(counter.name == cluster.RUN_IDS))
    rig.side_by_side(_runs(part, first_id=taken + 1, count=count, jobs=jobs) for part in numbers(count))
    rig.sql(update(tables.counters).where(counter.name == cluster.RUN_IDS).values(value=taken + count))


def history(rig: Rig) -> None:
    """Every list and filter with 20 million runs stored, and firing with them."""
    count = rig.sized(rig.runs)
    each_has = count // RUNS_A_JOB // LIVELY_APPS + 1
    quiet, lively = [f"quiet{n}" for n in range(QUIET_APPS)], [f"lively{n}" for n in range(LIVELY_APPS)]
    entries = [{"app": app, "name": f"job-{n}", **idle_job(n)} for app in lively for n in range(each_has)]
    entries[0]["keep"] = {"age": "90d"}
    rig.apply(
        apps=[{"name": name} for name in (*quiet, *lively)],
        jobs=[*({"app": app, "name": "rare", "handler": "noop"} for app in quiet), *entries],
    )
    viewer = rig.client.put_user("viewer", UserBody(password=VIEWER_TOKEN[::-1], roles=dict.fromkeys(quiet, "viewer")))
    token = {"digest": digest(VIEWER_TOKEN), "kind": "personal", "owner_id": viewer.id, "label": "", "created_at": 0}
    rig.start_busy_jobs()
    with rig.stopped(tables.runs):
        rig.sql(insert(tables.tokens).values(token))
        _store_runs(rig, count, len(entries))
    rig.watch_busy_jobs(f"with {count:,} runs stored")

    began = int(time.time())
    [old] = rig.client.runs(state="lost")
    [middle] = rig.client.runs("quiet0", limit=1)
    filters = ["", "limit=1000", f"cursor=0_{middle.id + count // 2}"]
    filters += [f"state={state}" for state in ("succeeded", "failed", "skipped", "lost", "killed")]
    filters += ["state=failed&state=timed_out&state=lost", "state=succeeded&state=failed"]
    filters += [f"app={app}{more}" for app in ("lively0", "quiet0") for more in ("", "&state=succeeded", "&state=lost")]
    filters += ["job=job-0", "job=job-0&state=killed", "job=rare"]
    filters += [f"app=lively0&job=job-0{more}" for more in ("", "&state=failed", "&state=killed")]
    rig.answers(*(f"/api/v1/runs?{each}" for each in filters))
    rig.answers("/api/v1/runs", "/api/v1/runs?state=succeeded", token=VIEWER_TOKEN, note=", for a viewer of quiet apps")
    job = "apps/lively0/jobs/job-0"
    others = [*(f"runs/{old.id}{part}" for part in ("", "/fire", "/log", "/workflow")), job, f"{job}/why"]
    others += ["jobs", "apps", "totals", "totals?by=day", "incidents", "audit", "cluster", "doctor"]
    rig.answers(*(f"/api/v1/{each}" for each in others), "/metrics")
    groups = ["", "jobGroup=1", f"jobGroup={QUIET_APPS + 1}", f"jobId={QUIET_APPS + 1}", "logStatus=2", "logStatus=3"]
    groups += [f"{each}&logStatus=2" for each in groups[1:4]]
    days = (time.strftime("%Y-%m-%d", time.gmtime(time.time() - ago * 86_400)) for ago in (1, 15, 1000))
    windows = [f"filterTime={day}+00:00:00+-+{day}+23:59:59" for day in days]
    groups += [each + more for each in windows for more in ("", "&logStatus=2", f"&jobGroup={QUIET_APPS + 1}")]
    rig.answers(*(f"/xxl-job-admin/joblog/pageList?{each}" for each in groups))
    rig.lateness("during those lists", range(began, int(time.time()) + 1))
