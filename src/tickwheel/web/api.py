"""The REST API."""

import asyncio
import json
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import TypeAdapter

from tickwheel.errors import Invalid
from tickwheel.model.apps import AppInfo, ExecutorInfo, NodeInfo
from tickwheel.model.documents import (
    MAX_PAGE,
    Applied,
    Document,
    NewToken,
    Page,
    Preview,
    Runs,
    Times,
    Trigger,
    validate,
    validate_document,
)
from tickwheel.model.jobs import JobBody, JobInfo, JobState, JobVersion
from tickwheel.model.runs import LogPage, RunInfo, State
from tickwheel.service.access import Caller
from tickwheel.service.core import Services

T = TypeVar("T")

JOB = "/apps/{app}/jobs/{job}"
LARGE_BODY_BYTES = 100_000

BODY_TYPES: dict[type, TypeAdapter[Any]] = {kind: TypeAdapter(kind) for kind in (Document, JobBody, Trigger, Preview)}


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


Do = Annotated[Services, Depends(_services)]


async def _caller(
    do: Do, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
) -> Caller:
    return await do.access.authenticate(bearer.credentials if bearer else None)


Who = Annotated[Caller, Depends(_caller)]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]


def _takes(kind: type, *, required: bool = True) -> dict[str, Any]:
    """Bodies are read by `_body`, not by FastAPI, which would read one before it knows who sent it."""
    schema = {"$ref": f"#/components/schemas/{kind.__name__}"}
    return {"requestBody": {"required": required, "content": {"application/json": {"schema": schema}}}}


async def _body(request: Request, kind: type[T]) -> T:
    body = await request.body()

    def read() -> Any:
        try:
            value = json.loads(body or b"{}")
        except (ValueError, RecursionError) as error:
            raise Invalid(f"the body is not JSON: {error}") from None
        return validate_document(value) if kind is Document else validate(BODY_TYPES[kind], value)

    parsed: T = await asyncio.to_thread(read) if len(body) > LARGE_BODY_BYTES else read()
    return parsed


router = APIRouter(prefix="/api/v1")


@router.post("/apply", tags=["files"], openapi_extra=_takes(Document))
async def apply(do: Do, who: Who, request: Request, dry_run: bool = False, prune: bool = False) -> Applied:
    """Create and update apps and jobs, all or nothing. `prune` deletes the named apps' other jobs from files."""
    return await do.files.apply(who, await _body(request, Document), dry_run=dry_run, prune=prune)


@router.get("/export", tags=["files"])
async def export(do: Do, who: Who, app: str | None = None) -> dict[str, list[dict[str, Any]]]:
    """The definitions as a document that `apply` takes, without secrets."""
    return await do.files.export(who, app)


@router.get("/apps", tags=["apps"])
async def list_apps(do: Do, who: Who) -> Page[AppInfo]:
    return Page(await do.apps.all(who))


@router.get("/apps/{app}", tags=["apps"])
async def get_app(do: Do, who: Who, app: str) -> AppInfo:
    return (await do.apps.all(who, app))[0]


@router.delete("/apps/{app}", tags=["apps"], status_code=204, response_class=Response)
async def delete_app(do: Do, who: Who, app: str) -> None:
    """Only an app without jobs or open runs can be deleted."""
    await do.apps.delete(who, app)


@router.post("/apps/{app}/token", tags=["apps"])
async def new_app_token(do: Do, who: Who, app: str) -> NewToken:
    """Replace the app's token. The new one is shown this once."""
    return NewToken(await do.apps.new_token(who, app))


@router.get("/executors", tags=["apps"])
async def list_executors(do: Do, who: Who, app: str | None = None) -> Page[ExecutorInfo]:
    return Page(await do.apps.executors(who, app))


@router.get("/nodes", tags=["cluster"])
async def list_nodes(do: Do, who: Who) -> Page[NodeInfo]:
    return Page(await do.apps.nodes(who))


@router.get("/jobs", tags=["jobs"])
async def list_jobs(
    do: Do,
    who: Who,
    app: str | None = None,
    job: str | None = None,
    state: JobState | None = None,
    limit: Limit = 100,
    cursor: str | None = None,
) -> Page[JobInfo]:
    return await do.jobs.page(who, app=app, job=job, state=state, limit=limit, cursor=cursor)


@router.get(JOB, tags=["jobs"])
async def get_job(do: Do, who: Who, app: str, job: str) -> JobInfo:
    return await do.jobs.get(who, app, job)


@router.put(JOB, tags=["jobs"], openapi_extra=_takes(JobBody))
async def put_job(do: Do, who: Who, request: Request, app: str, job: str) -> JobInfo:
    """Create the job or replace its definition. Answers once nothing more is sent under the old one."""
    return await do.jobs.put(who, app, job, await _body(request, JobBody))


@router.delete(JOB, tags=["jobs"], status_code=204, response_class=Response)
async def delete_job(do: Do, who: Who, app: str, job: str) -> None:
    await do.jobs.delete(who, app, job)


@router.post(JOB + "/pause", tags=["jobs"])
async def pause_job(do: Do, who: Who, app: str, job: str) -> JobInfo:
    """Answers once nothing more is sent. Running runs finish."""
    return await do.jobs.set_paused(who, app, job, True)


@router.post(JOB + "/resume", tags=["jobs"])
async def resume_job(do: Do, who: Who, app: str, job: str) -> JobInfo:
    """Due times that passed during the pause are not caught up."""
    return await do.jobs.set_paused(who, app, job, False)


@router.post(JOB + "/trigger", tags=["jobs"], openapi_extra=_takes(Trigger, required=False))
async def trigger_job(
    do: Do,
    who: Who,
    request: Request,
    app: str,
    job: str,
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> Runs:
    """Fire the job now, even if it is paused. The same `Idempotency-Key` within a day gives the same fire."""
    return Runs(await do.jobs.trigger(who, app, job, (await _body(request, Trigger)).params, idempotency_key))


@router.get(JOB + "/versions", tags=["jobs"])
async def list_versions(
    do: Do, who: Who, app: str, job: str, limit: Limit = 100, cursor: str | None = None
) -> Page[JobVersion]:
    return await do.jobs.versions(who, app, job, limit=limit, cursor=cursor)


@router.get("/runs", tags=["runs"])
async def list_runs(
    do: Do,
    who: Who,
    app: str | None = None,
    job: str | None = None,
    state: Annotated[list[State] | None, Query()] = None,
    limit: Limit = 100,
    cursor: str | None = None,
) -> Page[RunInfo]:
    """Newest first, beginning with the runs that are planned for the next seconds."""
    return await do.runs.page(who, app=app, job=job, states=state or (), limit=limit, cursor=cursor)


@router.get("/runs/{run_id}", tags=["runs"])
async def get_run(do: Do, who: Who, run_id: int) -> RunInfo:
    return await do.runs.get(who, run_id)


@router.get("/runs/{run_id}/fire", tags=["runs"])
async def get_fire(do: Do, who: Who, run_id: int) -> Runs:
    """Every shard and attempt of the run's fire. The fire is over when all of them have ended."""
    return Runs(await do.runs.fire(who, run_id))


@router.get("/runs/{run_id}/log", tags=["runs"])
async def get_log(do: Do, who: Who, run_id: int, offset: Annotated[int, Query(ge=0, le=2**62)] = 0) -> LogPage:
    return await do.runs.log(who, run_id, offset)


@router.post("/runs/{run_id}/kill", tags=["runs"])
async def kill_run(do: Do, who: Who, run_id: int) -> Runs:
    """Answers once the kill is stored and on its way. An XXL executor also ends its other runs of the same job."""
    return Runs(await do.runs.kill(who, run_id))


@router.post("/schedules/preview", tags=["jobs"], openapi_extra=_takes(Preview))
async def preview_schedule(do: Do, who: Who, request: Request) -> Times:
    return do.jobs.preview(await _body(request, Preview))
