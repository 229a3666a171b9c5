"""What a program has declared. `Executor` fills it in, and `Service` runs it."""

from collections.abc import Callable
from typing import Any

from tickwheel.executor.handlers import Handler
from tickwheel.executor.server import Server


class Declarations:
    def __init__(self, app: str, server: Server) -> None:
        self.app = app
        self.server = server
        self.handlers: dict[str, Handler] = {}
        self.jobs: list[dict[str, Any]] = []
        self.startup_hooks: list[Callable[[], Any]] = []
        self.shutdown_hooks: list[Callable[[], Any]] = []
