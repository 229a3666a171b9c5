"""Refused registrations."""

from fastapi import APIRouter

from tickwheel.model.documents import Page
from tickwheel.model.refusals import Refusal
from tickwheel.web.api.common import Do, Who

router = APIRouter(tags=["apps"])


@router.get("/refusals")
async def list_refusals(do: Do, who: Who) -> Page[Refusal]:
    """XXL executors that were not let in during the last hour and have not registered since, newest first."""
    return Page(await do.xxl.refusals(who))
