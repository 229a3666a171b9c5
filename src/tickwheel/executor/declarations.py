"""What a program has declared. `Executor` fills it in, and `Service` runs it."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from tickwheel.errors import Conflict
from tickwheel.executor import hooks
from tickwheel.executor.handlers import Handler
from tickwheel.executor.server import Server

Hook = TypeVar("Hook", bound=hooks.RunHook)


class Declarations:
    def __init__(self, app: str, server: Server) -> None:
        self.app = app
        self.server = server
        self.handlers: dict[str, Handler] = {}
        self.jobs: list[dict[str, Any]] = []
        self.startup_hooks: list[Callable[[], Any]] = []
        self.shutdown_hooks: list[Callable[[], Any]] = []
        self.run_hooks: list[hooks.RunHook] = []
        self.hooks_are_set = False

    def around_run(self, hook: Hook) -> Hook:
        """Declare a plain or `async` generator function that takes the run, and yields once to let the handler work.

        The handler's exception is raised at the `yield`. The hook can raise another, but the run fails even if it
        raises none. The first hook declared is the outermost.
        """
        hooks.check_hook(hook)
        if self.hooks_are_set:
            raise Conflict("this hook comes too late; declare it before the executor starts")
        self.run_hooks.append(hook)
        return hook

    def set_hooks(self, *, django: bool) -> None:
        """Put the hooks around the handlers. Call it after the start-up hooks, which may set Sentry or tracing up."""
        from tickwheel.executor import telemetry

        outer: list[hooks.RunHook] = []
        if telemetry.uses_tracing():
            outer.append(partial(telemetry.record_span, self.app))
        if telemetry.uses_sentry():
            outer.append(partial(telemetry.report_to_sentry, self.app))
        for handler in self.handlers.values():
            close = hooks.close_django_connections_async if handler.is_async else hooks.close_django_connections
            handler.hooks = (*outer, *([close] if django else []), *self.run_hooks)
        self.hooks_are_set = True
