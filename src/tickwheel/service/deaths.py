"""Word from a native executor's warden that the executor's process has died."""

from tickwheel import wire
from tickwheel.service.callers import Caller
from tickwheel.service.context import Context
from tickwheel.service.lookup import find_app
from tickwheel.store.runs.inbox import ExecutorDied


async def report_death(context: Context, caller: Caller, app_name: str, death: wire.Death) -> None:
    """Returns once the notice is stored. The app's leader ignores one about a process that it does not know."""
    if not caller.is_app:
        caller.need_admin("report an executor's death without the app's token")
    async with context.request(confirm=False) as request:
        app = await find_app(request.tx, caller, app_name)
        request.tell(app.id, ExecutorDied(executor=f"{death.name}#{death.process}"))
