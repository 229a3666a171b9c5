"""The cluster's check-up."""

from fastapi import APIRouter

from tickwheel.model.documents import Page
from tickwheel.model.findings import Finding
from tickwheel.service.upkeep import doctor
from tickwheel.web.api.common import Caller, Services

router = APIRouter(tags=["cluster"])


@router.get("/doctor")
async def examine(services: Services, caller: Caller) -> Page[Finding]:
    return Page(await doctor.examine_for(caller, services.context.db))
