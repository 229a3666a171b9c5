"""/jobgroup"""

from collections import defaultdict
from typing import Any

from starlette.responses import Response

from tickwheel.errors import Invalid, NotFound
from tickwheel.model.xxl_jobs import split_list
from tickwheel.service.xxl.groups import save_group
from tickwheel.web.xxl_manage.calls import Call, envelope, serves


async def _groups(call: Call) -> list[dict[str, Any]]:
    online = defaultdict(list)
    for executor in await call.services.apps.executors(call.caller):
        if executor.online:
            online[executor.app].append(executor.name)
    return [
        {
            "id": app.id,
            "appname": app.name,
            "title": app.description or app.name,
            "name": app.description or app.name,
            "addressType": int(bool(app.addresses)),
            "addressList": ",".join(addresses := app.addresses or online[app.name]) or None,
            "registryList": addresses or None,
            "updateTime": None,
        }
        for app in await call.services.apps.all(call.caller)
    ]


async def _group(call: Call) -> dict[str, Any]:
    wanted = call.id
    for group in await _groups(call):
        if group["id"] == wanted:
            return group
    raise NotFound(f"there is no group {wanted}")


@serves("/jobgroup/pageList")
async def page_list(call: Call) -> Response:
    name, title = call.text("appname").casefold(), call.text("title", "name").casefold()
    found = [
        each for each in await _groups(call) if name in each["appname"].casefold() and title in each["title"].casefold()
    ]
    found.sort(key=lambda each: each["appname"].casefold() != name)  # clients take the first for the one they named
    offset, limit = call.window
    return call.page(found[offset : offset + limit], len(found))


@serves("/jobgroup/loadById")
async def load_by_id(call: Call) -> Response:
    return envelope(await _group(call))


async def _save(call: Call, group: int | None) -> None:
    is_manual = call.number("addressType", 0)
    addresses = split_list(call.text("addressList")) if is_manual else []
    if is_manual and not addresses:
        raise Invalid("addressList is required with addressType 1")
    await save_group(
        call.services.edits, call.caller, group, call.text("appname").strip(), call.text("title", "name"), addresses
    )


@serves("/jobgroup/save", "/jobgroup/insert")
async def insert(call: Call) -> None:
    await _save(call, None)


@serves("/jobgroup/update")
async def update(call: Call) -> None:
    await _save(call, call.id)


@serves("/jobgroup/remove", "/jobgroup/delete")
async def remove(call: Call) -> None:
    await call.services.apps.delete(call.caller, (await _group(call))["appname"])
