"""A program's way to the REST API, for triggers and results. It needs no started executor."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from tickwheel.executor.results import StepResult

if TYPE_CHECKING:
    from tickwheel.client.tasks import TaskCalls
    from tickwheel.wire import Order


class Access(NamedTuple):
    urls: tuple[str, ...]
    token: str


class Server:
    stand_in: ClassVar["Callable[[str], TaskCalls] | None"] = None
    """Set by a test: makes an app's calls in place of the real ones."""

    def __init__(self, app: str, default_access: Callable[[], Access]) -> None:
        self.app = app
        self._default_access = default_access
        self._access: Access | None = None
        self._calls: tuple[int, TaskCalls] | None = None
        self._root_params: tuple[object, str] | None = None

    def use(self, access: Access) -> None:
        """For a running executor, whose flags beat the code and the environment."""
        self._access, self._calls = access, None

    @property
    def access(self) -> Access:
        return self._access or self._default_access()

    @property
    def calls(self) -> "TaskCalls":
        """A forked process gets its own, with its own connections."""
        if Server.stand_in is not None:
            return Server.stand_in(self.app)
        known = self._calls
        if known is None or known[0] != os.getpid():
            from tickwheel.client.tasks import TaskCalls

            urls, token = self.access
            known = os.getpid(), TaskCalls(",".join(urls), token, self.app)
            self._calls = known if token else None  # `tickwheel dev` may have started by the next call
        return known[1]

    def results(self, run_id: int, job: str, cursor: str | None) -> tuple[list[StepResult[Any]], str | None]:
        items, following = self.calls.results(run_id, job, cursor)
        return [
            StepResult(each.index, each.succeeded, each.value, each.error, each.params) for each in items
        ], following

    def root_params(self, order: "Order") -> str:
        """All the shards of a fire share one read."""
        fire, known = (order.job_id, order.due_at, order.fire_key), self._root_params
        if known is None or known[0] != fire:
            known = self._root_params = fire, self.calls.root_params(order.run)
        return known[1]
