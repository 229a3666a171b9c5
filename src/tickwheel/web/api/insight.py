"""Explanations, totals, and the cluster's name and zone."""

from fastapi import APIRouter

from tickwheel.model.cluster import ClusterInfo
from tickwheel.model.documents import Page
from tickwheel.model.fields import Instant
from tickwheel.model.totals import Period, Total
from tickwheel.model.why import Explanation
from tickwheel.service.overview.about import about_cluster
from tickwheel.web.api.common import JOB, Caller, Services

router = APIRouter()


@router.get(JOB + "/why", tags=["jobs"])
async def explain_job(services: Services, caller: Caller, app: str, job: str, at: Instant | None = None) -> Explanation:
    """Why the job did or did not run at that time. Without `at`: what stops it now, or how its latest fire went."""
    return await services.why.explain(caller, app, job, at)


@router.get("/totals", tags=["runs"])
async def list_totals(
    services: Services,
    caller: Caller,
    by: Period = Period.HOUR,
    app: str | None = None,
    start: Instant | None = None,
    end: Instant | None = None,
) -> Page[Total]:
    """How many runs ended in each hour or day, also of those that are no longer kept."""
    return Page(await services.totals.over(caller, by=by, app=app, start=start, end=end))


@router.get("/cluster", tags=["cluster"])
async def get_cluster(services: Services, caller: Caller) -> ClusterInfo:
    return await about_cluster(services.context)
