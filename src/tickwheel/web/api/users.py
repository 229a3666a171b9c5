"""Users, their tokens and the audit trail."""

from fastapi import APIRouter, Request, Response

from tickwheel.model.documents import Page
from tickwheel.model.users import AuditEntry, TokenInfo, UserBody, UserInfo
from tickwheel.web.api.common import Do, Limit, Who, body_of, takes

router = APIRouter(tags=["users"])


@router.get("/users")
async def list_users(do: Do, who: Who) -> Page[UserInfo]:
    return Page(await do.users.all(who))


@router.put("/users/{name}", openapi_extra=takes(UserBody))
async def put_user(do: Do, who: Who, request: Request, name: str) -> UserInfo:
    return await do.users.put(who, name, await body_of(request, UserBody))


@router.delete("/users/{name}", status_code=204, response_class=Response)
async def delete_user(do: Do, who: Who, name: str) -> None:
    await do.users.delete(who, name)


@router.get("/tokens")
async def list_tokens(do: Do, who: Who) -> Page[TokenInfo]:
    """Sessions and personal tokens. New personal tokens are made in the console."""
    return Page(await do.users.tokens(who))


@router.delete("/tokens/{token_id}", status_code=204, response_class=Response)
async def revoke_token(do: Do, who: Who, token_id: str) -> None:
    await do.users.revoke(who, token_id)


@router.get("/audit")
async def list_audit(
    do: Do,
    who: Who,
    app: str | None = None,
    target: str | None = None,
    actor: str | None = None,
    limit: Limit = 100,
    cursor: str | None = None,
) -> Page[AuditEntry]:
    return await do.audit.page(who, app=app, target=target, actor=actor, limit=limit, cursor=cursor)
