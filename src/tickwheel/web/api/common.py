"""What the API's routes share: the services, the caller, and reading a body."""

import asyncio
import json
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import TypeAdapter

from tickwheel.errors import Invalid
from tickwheel.model.documents import (
    MAX_PAGE,
    Document,
    validate,
    validate_document,
)
from tickwheel.service.callers import Caller
from tickwheel.service.core import Services

T = TypeVar("T")

JOB = "/apps/{app}/jobs/{job}"
LARGE_BODY_BYTES = 100_000

BODY_TYPES: dict[type, TypeAdapter[Any]] = {}


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


Do = Annotated[Services, Depends(_services)]


async def _caller(
    do: Do, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
) -> Caller:
    return await do.access.authenticate(bearer.credentials if bearer else None)


Who = Annotated[Caller, Depends(_caller)]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]


def takes(kind: type, *, required: bool = True) -> dict[str, Any]:
    """Bodies are read by `body_of`, not by FastAPI, which would read one before it knows who sent it."""
    BODY_TYPES[kind] = TypeAdapter(kind)
    schema = {"$ref": f"#/components/schemas/{kind.__name__}"}
    return {"requestBody": {"required": required, "content": {"application/json": {"schema": schema}}}}


async def body_of(request: Request, kind: type[T]) -> T:
    body = await request.body()

    def read() -> Any:
        try:
            value = json.loads(body or b"{}")
        except (ValueError, RecursionError) as error:
            raise Invalid(f"the body is not JSON: {error}") from None
        return validate_document(value) if kind is Document else validate(BODY_TYPES[kind], value)

    parsed: T = await asyncio.to_thread(read) if len(body) > LARGE_BODY_BYTES else read()
    return parsed
