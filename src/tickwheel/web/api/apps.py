"""Apps, executors and nodes."""

from fastapi import APIRouter, Request, Response

from tickwheel.model.apps import AppInfo, ExecutorInfo, NodeInfo
from tickwheel.model.documents import (
    Drain,
    Hold,
    NewToken,
    Page,
    Rotation,
)
from tickwheel.web.api.common import Do, Who, body_of, takes

router = APIRouter(tags=["apps"])


@router.get("/apps")
async def list_apps(do: Do, who: Who) -> Page[AppInfo]:
    return Page(await do.apps.all(who))


@router.get("/apps/{app}")
async def get_app(do: Do, who: Who, app: str) -> AppInfo:
    return (await do.apps.all(who, app))[0]


@router.delete("/apps/{app}", status_code=204, response_class=Response)
async def delete_app(do: Do, who: Who, app: str) -> None:
    """Only an app without jobs or open runs can be deleted."""
    await do.apps.delete(who, app)


@router.post("/apps/{app}/token", openapi_extra=takes(Rotation, required=False))
async def new_app_token(do: Do, who: Who, request: Request, app: str) -> NewToken:
    """Replace the app's token. The new one is shown this once."""
    return NewToken(await do.apps.new_token(who, app, (await body_of(request, Rotation)).overlap))


@router.get("/executors")
async def list_executors(do: Do, who: Who, app: str | None = None) -> Page[ExecutorInfo]:
    return Page(await do.apps.executors(who, app))


@router.get("/nodes")
async def list_nodes(do: Do, who: Who) -> Page[NodeInfo]:
    return Page(await do.apps.nodes(who))


@router.post("/apps/{app}/hold", openapi_extra=takes(Hold, required=False))
async def hold_app(do: Do, who: Who, request: Request, app: str) -> AppInfo:
    """A held app takes registrations and results, and fires nothing."""
    return await do.apps.set_held(who, app, True, (await body_of(request, Hold)).start)


@router.post("/apps/{app}/start", openapi_extra=takes(Hold, required=False))
async def start_app(do: Do, who: Who, request: Request, app: str) -> AppInfo:
    """Fire the due times from `start` on. Those that are past follow their jobs' grace and misfire rules."""
    return await do.apps.set_held(who, app, False, (await body_of(request, Hold)).start)


@router.post("/apps/{app}/drain", status_code=204, response_class=Response, openapi_extra=takes(Drain))
async def drain_executor(do: Do, who: Who, request: Request, app: str) -> None:
    await do.apps.drain(who, app, await body_of(request, Drain))
