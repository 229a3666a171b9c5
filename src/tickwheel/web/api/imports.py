"""Importing from XXL-JOB. The command line reads the old database, so the server never needs its password."""

from fastapi import APIRouter, Request

from tickwheel.model.imports import Handover, Imported, OldAdmin, OldRuns
from tickwheel.service.xxl.handover import handover
from tickwheel.service.xxl.imports import Imports
from tickwheel.web.api.common import Caller, Services, body_of, takes

router = APIRouter(tags=["import"], prefix="/import/xxl-job")


@router.post("", openapi_extra=takes(OldAdmin))
async def import_definitions(services: Services, caller: Caller, request: Request, dry_run: bool = False) -> Imported:
    """Make held apps from an admin's rows, or bring them up to date, all or nothing."""
    caller.need_admin("import")
    return await Imports(services.edits).definitions(caller, await body_of(request, OldAdmin), dry_run=dry_run)


@router.post("/history", openapi_extra=takes(OldRuns))
async def import_history(services: Services, caller: Caller, request: Request) -> int:
    """Store rows of the admin's log as runs that have ended. Answers how many belong to imported jobs."""
    caller.need_admin("import")
    return await Imports(services.edits).history(caller, await body_of(request, OldRuns))


@router.get("/apps/{app}")
async def get_handover(services: Services, caller: Caller, app: str) -> Handover:
    """An imported app's jobs by their old ids, and what has changed since the import."""
    return await handover(services.context, caller, app)
