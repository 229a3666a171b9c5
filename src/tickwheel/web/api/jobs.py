"""Jobs."""

from typing import Annotated

from fastapi import APIRouter, Header, Request, Response

from tickwheel.model.documents import Backfill, Backfilling, Page, Preview, Runs, Step, Times, Trigger
from tickwheel.model.jobs import JobBody, JobInfo, JobState, JobVersion
from tickwheel.web.api.common import JOB, Do, Limit, Who, body_of, takes

router = APIRouter(tags=["jobs"])


@router.get("/jobs")
async def list_jobs(
    do: Do,
    who: Who,
    app: str | None = None,
    job: str | None = None,
    state: JobState | None = None,
    search: str | None = None,
    limit: Limit = 100,
    cursor: str | None = None,
) -> Page[JobInfo]:
    return await do.jobs.page(who, app=app, job=job, state=state, search=search, limit=limit, cursor=cursor)


@router.get(JOB)
async def get_job(do: Do, who: Who, app: str, job: str) -> JobInfo:
    return await do.jobs.get(who, app, job)


@router.put(JOB, openapi_extra=takes(JobBody))
async def put_job(do: Do, who: Who, request: Request, app: str, job: str, version: int | None = None) -> JobInfo:
    """Create the job or replace its definition; with `version`, only if it is still at that one (0: not there yet).

    Answers once nothing more is sent under the old definition.
    """
    return await do.jobs.put(who, app, job, await body_of(request, JobBody), version=version)


@router.delete(JOB, status_code=204, response_class=Response)
async def delete_job(do: Do, who: Who, app: str, job: str) -> None:
    await do.jobs.change(who, "delete", [(app, job)])


@router.post(JOB + "/pause")
async def pause_job(do: Do, who: Who, app: str, job: str) -> JobInfo:
    """Answers once nothing more is sent. Running runs finish."""
    await do.jobs.change(who, "pause", [(app, job)])
    return await do.jobs.get(who, app, job)


@router.post(JOB + "/resume")
async def resume_job(do: Do, who: Who, app: str, job: str) -> JobInfo:
    """Due times that passed during the pause are not caught up."""
    await do.jobs.change(who, "resume", [(app, job)])
    return await do.jobs.get(who, app, job)


@router.post(JOB + "/trigger", openapi_extra=takes(Trigger, required=False))
async def trigger_job(
    do: Do,
    who: Who,
    request: Request,
    app: str,
    job: str,
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> Runs:
    """Fire the job now, even if it is paused. The same `Idempotency-Key` within a day gives the same fire."""
    return Runs(await do.fires.trigger(who, app, job, await body_of(request, Trigger), idempotency_key))


@router.get(JOB + "/versions")
async def list_versions(
    do: Do, who: Who, app: str, job: str, limit: Limit = 100, cursor: str | None = None
) -> Page[JobVersion]:
    return await do.jobs.versions(who, app, job, limit=limit, cursor=cursor)


@router.post("/schedules/preview", openapi_extra=takes(Preview))
async def preview_schedule(do: Do, who: Who, request: Request) -> Times:
    return await do.jobs.preview(who, await body_of(request, Preview))


@router.post(JOB + "/backfill", openapi_extra=takes(Backfill))
async def backfill_job(do: Do, who: Who, request: Request, app: str, job: str) -> Backfilling:
    return Backfilling(await do.fires.backfill(who, app, job, await body_of(request, Backfill)))


@router.get(JOB + "/workflow")
async def get_job_workflow(do: Do, who: Who, app: str, job: str) -> Page[Step]:
    """The jobs that are linked to this one, parents first."""
    return Page(await do.fires.workflows(who, app, job))
