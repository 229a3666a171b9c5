"""The links of one node."""

from typing import TYPE_CHECKING

from tickwheel.engine.app.app import App
from tickwheel.engine.executors.xxl import XxlExecutor
from tickwheel.engine.host import ExecutorLink, Host
from tickwheel.links.xxl import XxlLink
from tickwheel.links.xxl_calls import XxlCalls

if TYPE_CHECKING:
    from tickwheel.links.nodes import OtherNodes


class Links:
    def __init__(self, *, clustered: bool) -> None:
        self.xxl = XxlCalls()
        self.nodes: OtherNodes | None = None
        if clustered:
            from tickwheel.links import nodes  # aiohttp is a tenth of an idle node's memory

            self.nodes = nodes.OtherNodes()

    def dial(self, host: Host, app: App, executor: XxlExecutor) -> ExecutorLink:
        return XxlLink(host, app, executor, self.xxl)

    def nudge(self, address: str) -> None:
        if self.nodes is not None:
            self.nodes.nudge(address)

    async def close(self) -> None:
        self.xxl.close()
        if self.nodes is not None:
            await self.nodes.close()
