"""Incidents, channels and silences."""

from fastapi import APIRouter, Request, Response

from tickwheel.model.alerts import (
    ChannelBody,
    ChannelInfo,
    ChannelTest,
    IncidentInfo,
    IncidentState,
    Silence,
    SilenceInfo,
    Tested,
)
from tickwheel.model.documents import Page
from tickwheel.web.api.common import Do, Limit, Who, body_of, takes

router = APIRouter(tags=["alerts"])


@router.get("/incidents")
async def list_incidents(
    do: Do,
    who: Who,
    app: str | None = None,
    job: str | None = None,
    state: IncidentState | None = None,
    limit: Limit = 100,
    cursor: str | None = None,
) -> Page[IncidentInfo]:
    """Newest first."""
    return await do.alerts.incidents(who, app=app, job=job, state=state, limit=limit, cursor=cursor)


@router.get("/incidents/{incident_id}")
async def get_incident(do: Do, who: Who, incident_id: int) -> IncidentInfo:
    return await do.alerts.incident(who, incident_id)


@router.post("/incidents/{incident_id}/close")
async def close_incident(do: Do, who: Who, incident_id: int) -> IncidentInfo:
    """If its cause lasts, a new one opens."""
    return await do.alerts.close(who, incident_id)


@router.get("/channels")
async def list_channels(do: Do, who: Who) -> Page[ChannelInfo]:
    """Without their URLs and secrets, which cannot be read again."""
    return Page(await do.alerts.channels(who))


@router.put("/channels/{name}", openapi_extra=takes(ChannelBody))
async def put_channel(do: Do, who: Who, request: Request, name: str) -> ChannelInfo:
    return await do.alerts.put_channel(who, name, await body_of(request, ChannelBody))


@router.delete("/channels/{name}", status_code=204, response_class=Response)
async def delete_channel(do: Do, who: Who, name: str) -> None:
    await do.alerts.delete_channel(who, name)


@router.post("/channels/{name}/test", openapi_extra=takes(ChannelTest, required=False))
async def test_channel(do: Do, who: Who, request: Request, name: str) -> Tested:
    """Send a message now, and answer whether the service took it."""
    return await do.alerts.test_channel(who, name, (await body_of(request, ChannelTest)).mail_to)


@router.get("/silences")
async def list_silences(do: Do, who: Who) -> Page[SilenceInfo]:
    return Page(await do.alerts.silences(who))


@router.post("/silences", openapi_extra=takes(Silence))
async def create_silence(do: Do, who: Who, request: Request) -> SilenceInfo:
    return await do.alerts.silence(who, await body_of(request, Silence))


@router.delete("/silences/{silence_id}", status_code=204, response_class=Response)
async def end_silence(do: Do, who: Who, silence_id: int) -> None:
    await do.alerts.end_silence(who, silence_id)
