"""The links of one node."""

from typing import TYPE_CHECKING

from tickwheel.engine.core import Engine
from tickwheel.engine.state import Channel, Peer
from tickwheel.links.xxl import XxlChannel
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

    def open_xxl(self, engine: Engine, peer: Peer) -> Channel:
        return XxlChannel(engine, peer, self.xxl)

    def nudge(self, address: str) -> None:
        if self.nodes is not None:
            self.nodes.nudge(address)

    async def close(self) -> None:
        self.xxl.close()
        if self.nodes is not None:
            await self.nodes.close()
