"""Explanations, totals, and the cluster's name and zone."""

from fastapi import APIRouter

from tickwheel.model.cluster import ClusterInfo
from tickwheel.model.documents import Page
from tickwheel.model.fields import Instant
from tickwheel.model.totals import Period, Total
from tickwheel.model.why import Explanation
from tickwheel.service.overview.about import about_cluster
from tickwheel.web.api.common import JOB, Do, Who

router = APIRouter()


@router.get(JOB + "/why", tags=["jobs"])
async def explain_job(do: Do, who: Who, app: str, job: str, at: Instant | None = None) -> Explanation:
    """Why the job did or did not run at that time. Without `at`: what stops it now, or how its latest fire went."""
    return await do.why.explain(who, app, job, at)


@router.get("/totals", tags=["runs"])
async def list_totals(
    do: Do,
    who: Who,
    by: Period = Period.HOUR,
    app: str | None = None,
    start: Instant | None = None,
    end: Instant | None = None,
) -> Page[Total]:
    """How many runs ended in each hour or day, also of those that are no longer kept."""
    return Page(await do.totals.over(who, by=by, app=app, start=start, end=end))


@router.get("/cluster", tags=["cluster"])
async def get_cluster(do: Do, who: Who) -> ClusterInfo:
    return await about_cluster(do.context)
