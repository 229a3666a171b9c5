"""`Executor`: where a program declares its handlers, jobs and hooks, and starts and stops their work."""

import inspect
from collections.abc import Callable, Coroutine
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar, ParamSpec, Protocol, Self, TypeVar, Unpack, overload

from tickwheel.errors import Conflict, Invalid
from tickwheel.executor.declarations import Declarations
from tickwheel.executor.handlers import Handler, Isolation, RetryOn
from tickwheel.executor.server import Access, Server
from tickwheel.executor.settings import Options, read_settings
from tickwheel.executor.tasks import Task, as_task
from tickwheel.executor.values import params_text
from tickwheel.model.values import format_duration

if TYPE_CHECKING:
    import asyncio

    from tickwheel.executor.service import Service

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
R = TypeVar("R")


class Declare(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Task[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R]: ...


class Executor(Declarations):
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
        super().__init__(app.strip(), Server(app.strip(), self._access))
        self.options = options
        self._service: Service | None = None

    @overload
    def handler(self, name: F, /) -> F: ...
    @overload
    def handler(
        self,
        name: str | None = None,
        *,
        concurrency: int | None = None,
        isolation: Isolation | None = None,
        retry_on: RetryOn | None = None,
    ) -> Callable[[F], F]: ...
    def handler(self, name: Any = None, **how: Any) -> Any:
        """Offer a function under `name`, by default its own. At most `concurrency` of its runs go on at once here.

        With `retry_on`, any other exception fails the run for good.
        """

        def register(function: F) -> F:
            self._add(Handler(name or function.__name__, function, **how))
            return function

        return self.handler()(name) if callable(name) else register

    @overload
    def job(self, name: Callable[P, Coroutine[Any, Any, R]], /) -> Task[P, R]: ...
    @overload
    def job(self, name: Callable[P, R], /) -> Task[P, R]: ...
    @overload
    def job(self, name: str | None = None, **fields: Any) -> Declare: ...
    def job(self, name: Any = None, **fields: Any) -> Any:
        """Declare a job and its handler together. `fields` are those of a jobs file and those of `handler`."""
        if taken := fields.keys() & {"app", "handler", "script"}:
            raise Invalid(f"a job in code takes no {min(taken)}: it runs the decorated function in the executor's app")
        how = {key: fields.pop(key, None) for key in ("concurrency", "isolation", "retry_on")}
        if isinstance(parent := getattr(fields.get("for_each"), "job_name", None), str):
            fields["for_each"] = parent

        def register(function: Callable[..., Any]) -> Task[..., Any]:
            handler = Handler(name or function.__name__, function, **how)
            entry = {key: _declared(handler.name, key, value) for key, value in fields.items() if value is not None}
            self._add(handler)
            self.jobs.append({"name": handler.name, "handler": handler.name, **entry})
            return as_task(self.server, handler)

        return self.job()(name) if callable(name) else register

    @overload
    def task(self, name: Callable[P, Coroutine[Any, Any, R]], /) -> Task[P, R]: ...
    @overload
    def task(self, name: Callable[P, R], /) -> Task[P, R]: ...
    @overload
    def task(self, name: str | None = None, **fields: Any) -> Declare: ...
    def task(self, name: Any = None, **fields: Any) -> Any:
        """Declare a job that has no schedule, and whose runs may go side by side. It runs when it is triggered."""
        if taken := fields.keys() & {"cron", "every", "fixed_delay", "at", "overlap"}:
            raise Invalid(f"a task takes no {min(taken)}; declare it with @executor.job, which can be triggered too")
        return self.task()(name) if callable(name) else self.job(name, overlap="allow", **fields)

    def _access(self) -> Access:
        settings = read_settings(self.options)
        return Access(settings.server, settings.token)

    def _add(self, handler: Handler) -> None:
        if self._service is not None:
            raise Conflict(f"handler {handler.name!r} comes too late; declare it before the executor starts")
        if handler.name in self.handlers:
            raise Invalid(f"there are two handlers named {handler.name!r}; give one of them another name")
        if handler.name in ("command", "http") or handler.name.startswith("script:"):
            raise Invalid(f"{handler.name!r} is the name of a built-in handler; choose another")
        self.handlers[handler.name] = handler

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


def _declared(job: str, field: str, value: object) -> object:
    import msgspec

    try:
        if field == "params":
            return params_text(value)
        if isinstance(value, timedelta):
            return format_duration(value) if value >= timedelta(0) else value.total_seconds()
        # Every process of one version must declare the same, and a set's order differs between processes.
        return msgspec.to_builtins(getattr(value, "key", value) if field == "zone" else value, order="deterministic")
    except (TypeError, ValueError) as error:
        raise Invalid(f"job {job!r}: {field}: {error}") from None
