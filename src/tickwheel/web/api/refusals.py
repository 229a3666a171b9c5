"""Refused registrations."""

from fastapi import APIRouter

from tickwheel.model.documents import Page
from tickwheel.model.refusals import Refusal
from tickwheel.web.api.common import Caller, Services

router = APIRouter(tags=["apps"])


@router.get("/refusals")
async def list_refusals(services: Services, caller: Caller) -> Page[Refusal]:
    """XXL executors that were not let in during the last hour and have not registered since, newest first."""
    return Page(await services.xxl.refusals(caller))
