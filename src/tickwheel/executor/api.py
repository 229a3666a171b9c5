"""`Executor`: where a program declares its handlers, jobs and hooks, and starts and stops their work."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, Unpack

from tickwheel.errors import Conflict, Invalid
from tickwheel.executor.declarations import Declarations
from tickwheel.executor.handlers import Handler
from tickwheel.executor.jobs import Jobs
from tickwheel.executor.settings import Options, read_settings

if TYPE_CHECKING:
    import asyncio

    from tickwheel.executor.service import Service

F = TypeVar("F", bound=Callable[..., Any])


class Executor(Jobs, Declarations):
    """Runs an app's handlers. Making one opens nothing.

    Run it with `tickwheel executor MODULE:ATTRIBUTE`, or inside your own program with `with` or `async with`.
    """

    in_worker: ClassVar[bool] = False
    """Whether this process is one of an executor's workers."""

    def __init__(self, app: str, **options: Unpack[Options]) -> None:
        if not isinstance(app, str) or not app.strip():
            raise Invalid('an executor needs the name of its app, as in Executor("billing")')
        if unknown := options.keys() - Options.__annotations__.keys():
            raise Invalid(f"Executor has no option {min(unknown)!r}; it has {', '.join(Options.__annotations__)}")
        Jobs.__init__(self, app)
        Declarations.__init__(self, self.app, self.server)
        self.options = options
        self._service: Service | None = None

    def _add(self, handler: Handler, entry: dict[str, Any] | None) -> None:
        if self._service is not None:
            raise Conflict(f"handler {handler.name!r} comes too late; declare it before the executor starts")
        super()._add(handler, entry)

    def on_startup(self, hook: F) -> F:
        """A plain hook runs in each process that runs handlers; an `async` one, on the async handlers' loop."""
        self.startup_hooks.append(hook)
        return hook

    def on_shutdown(self, hook: F) -> F:
        """Runs where a start-up hook would, after the last run there. The last one declared runs first."""
        self.shutdown_hooks.insert(0, hook)
        return hook

    @property
    def connected(self) -> bool:
        return self._service is not None and self._service.connected

    def start(self) -> None:
        """Work in the background. Returns after the start-up hooks, without waiting for the server."""
        service = self._launch(None)
        try:
            service.ready.result()
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """Drain: take no new runs, finish the others within `drain_timeout`, deliver the results and leave."""
        if (service := self._service) is not None:
            service.drain()
            service.ended.exception()
            self._service = None

    def _launch(self, loop: "asyncio.AbstractEventLoop | None") -> "Service":
        from tickwheel.executor.service import Service

        if self._service is not None:
            raise Conflict("this executor is running already")
        if self.in_worker:  # each worker would start workers of its own, without end
            raise Conflict('importing the module starts an executor; do that under `if __name__ == "__main__":`')
        self._service = Service(self, read_settings(self.options), host_loop=loop)
        self._service.start()
        return self._service

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        """Like `start`, but async handlers and hooks run on the caller's loop, and so can share its connections."""
        import asyncio

        service = self._launch(asyncio.get_running_loop())
        try:
            await asyncio.wrap_future(service.ready)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        import asyncio

        await asyncio.to_thread(self.stop)


def plain(hooks: list[Callable[[], Any]]) -> list[Callable[[], Any]]:
    return [hook for hook in hooks if not inspect.iscoroutinefunction(hook)]
