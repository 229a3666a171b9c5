"""Logging in and out, and what every other management call passes first."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from tickwheel.errors import Forbidden, Invalid, TickwheelError, Unauthorized
from tickwheel.service.callers import Caller
from tickwheel.service.core import Services
from tickwheel.service.people.users import SESSION_MS
from tickwheel.web.bodies import LOGIN, ORDINARY, BodyKind, received
from tickwheel.web.xxl_manage.calls import FAILURE, HANDLERS, Call, envelope

FACE = "xxl-job"
OLD_COOKIE, NEW_COOKIE = "XXL_JOB_LOGIN_IDENTITY", "xxl_job_login_token"
LOGINS = {"/login": OLD_COOKIE, "/auth/doLogin": NEW_COOKIE}
LOGOUTS = ("/logout", "/auth/logout")
MAX_FIELDS = 100


def _refuse_other_sites(request: Request) -> None:
    """These calls change things on GET too. They are for programs, which send none of these headers."""
    headers = request.headers
    page = headers.get("origin") or headers.get("referer")
    try:
        elsewhere = page is not None and urlsplit(page).netloc != headers.get("host")
    except ValueError:
        elsewhere = True
    if elsewhere or headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise Forbidden("this call cannot be made from another site's page or from a link")


def _bearer(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


async def _fields(request: Request, kind: BodyKind = ORDINARY) -> dict[str, list[str]]:
    request = await received(request, kind)
    if "json" in request.headers.get("content-type", "") and (await request.body()).strip(b"{} \r\n"):
        raise Invalid("send the parameters as form fields or in the query, not as JSON")
    try:
        form = await request.form(max_files=0, max_fields=MAX_FIELDS, max_part_size=kind.max_bytes)
    except HTTPException as error:
        raise Invalid(f"the form cannot be read: {error.detail}") from None
    fields = defaultdict(list)
    for name, value in (*request.query_params.multi_items(), *form.multi_items()):
        fields[name].append(str(value))
    return dict(fields)


class Door:
    def __init__(self, services: Services) -> None:
        self.services = services
        # Logins under way count as wrong until they are through, and some clients log in for every call.
        self._logging_in = asyncio.Semaphore(2)

    def endpoint(self, path: str) -> Callable[[Request], Awaitable[Response]]:
        async def answer(request: Request) -> Response:
            try:
                _refuse_other_sites(request)
                if path in LOGINS:
                    return await self._log_in(request, LOGINS[path])
                caller = await self._caller(request)
                if path in LOGOUTS:
                    return await self._log_out(request, caller)
                call = Call(self.services, caller, await _fields(request), NEW_COOKIE in request.cookies)
                return await HANDLERS[path](call) or envelope()
            except TickwheelError as error:
                return envelope(None, FAILURE, str(error))

        return answer

    async def _caller(self, request: Request) -> Caller:
        access = self.services.access
        if token := _bearer(request):
            return await access.authenticate(token)
        try:
            cookie = request.cookies.get(NEW_COOKIE) or request.cookies.get(OLD_COOKIE)
            return await access.authenticate(cookie, session=FACE)
        except Unauthorized:
            raise Unauthorized("not login: log in first, or again") from None  # clients look for the first two words

    async def _log_in(self, request: Request, cookie: str) -> Response:
        fields = {name: values[0] for name, values in (await _fields(request, LOGIN)).items()}
        name, password = fields.get("userName", ""), fields.get("password", "")
        if not (name and password):
            raise Invalid("userName and password are required")
        address = request.client.host if request.client else ""
        async with self._logging_in:
            token = await self.services.users.log_in(name, password, face=FACE, address=address)
        response = envelope()
        max_age = SESSION_MS // 1000 if fields.get("ifRemember") == "on" else None
        secure = request.url.scheme == "https"
        response.set_cookie(cookie, token, max_age, secure=secure, httponly=True, samesite="strict")
        return response

    async def _log_out(self, request: Request, caller: Caller) -> Response:
        if not _bearer(request):  # a token is not a session, and goes on working
            await self.services.users.log_out(caller)
        response = envelope()
        for cookie in request.cookies.keys() & LOGINS.values():
            response.delete_cookie(cookie)
        return response
