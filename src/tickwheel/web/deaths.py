"""The native protocol's one HTTP call: a warden says that its executor has died."""

from fastapi import APIRouter, Request, Response

from tickwheel import wire
from tickwheel.service.deaths import report_death
from tickwheel.web.api.common import Caller, Services
from tickwheel.web.bodies import REGISTRATION, received

router = APIRouter(include_in_schema=False)


@router.post(wire.DEATH_PATH, status_code=204, response_class=Response)
async def executor_died(services: Services, caller: Caller, request: Request, app: str) -> None:
    body = await (await received(request, REGISTRATION)).body()
    await report_death(services.context, caller, app, wire.decode_from_executor(body, wire.Death))
