"""The executors of one app, and which of them can take which handler."""

from typing import Any

from tickwheel.engine.executors.base import Executor
from tickwheel.engine.executors.native import NativeExecutor
from tickwheel.engine.executors.xxl import XxlExecutor
from tickwheel.model.apps import AppSpec, LinkKind
from tickwheel.store.runs.ledger import Profile

MEMBER_MS = 15_000
"""For so long a native executor that has dropped its connection stays listed, and keeps its part of a broadcast."""


class ExecutorRegistry:
    def __init__(self) -> None:
        self.by_name: dict[str, Executor] = {}
        self.departed: dict[str, Profile] = {}
        """Those that vanished while an operator had them drained, oldest first."""
        self.rings: dict[str, tuple[list[int], list[Executor]]] = {}
        self.route_memory: dict[int, Any] = {}
        """For each job, what its route remembers."""
        self._spec = AppSpec()
        self._candidates: dict[str, list[Executor]] = {}

    def configure(self, spec: AppSpec) -> None:
        self._spec = spec
        for executor in self.xxl():
            executor.takes_scripts = spec.xxl_scripts
        self._forget_order()

    def xxl(self) -> list[XxlExecutor]:
        return [executor for executor in self.by_name.values() if isinstance(executor, XxlExecutor)]

    def add(self, name: str, profile: Profile) -> Executor:
        if self.departed.pop(name, None):
            profile.drained = True
        executor = self.by_name[name] = (XxlExecutor if profile.link is LinkKind.XXL else NativeExecutor)(name, profile)
        executor.takes_scripts = self._spec.xxl_scripts
        return executor

    def changed(self, executor: Executor) -> None:
        """Call it after a change to the executor's profile, and after it has been removed."""
        is_there = self.by_name.get(executor.name) is executor and executor.profile.online
        executor.usable = is_there and not executor.is_leaving and not executor.unsettled
        self._forget_order()

    def _forget_order(self) -> None:
        self._candidates.clear()
        self.rings.clear()

    def candidates(self, handler: str) -> list[Executor]:
        """The executors that can be sent this handler's runs now."""
        found = self._candidates.get(handler)
        if found is None:
            usable = [each for each in self.by_name.values() if each.usable and each.offers(handler)]
            found = self._candidates[handler] = self._in_order(usable)
        return found

    def members(self, handler: str, elapsed: int, within_ms: int = MEMBER_MS) -> list[Executor]:
        """The candidates, and those that are expected back, or the first one back would get a whole broadcast."""
        there = (each for each in self.by_name.values() if each.usable or each.is_expected_back(elapsed, within_ms))
        return self._in_order([each for each in there if each.offers(handler)])

    def _in_order(self, executors: list[Executor]) -> list[Executor]:
        """Listed addresses as they were typed, then the others by name."""
        listed = {address: index for index, address in enumerate(self._spec.addresses)}
        return sorted(executors, key=lambda each: (listed.get(each.name, len(listed)), each.name))
