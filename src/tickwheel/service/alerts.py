"""Incidents, channels and silences."""

from tickwheel.service.edits import Edits


class Alerts:
    def __init__(self, edits: Edits) -> None:
        self.edits = edits

    async def run(self) -> None:
        """This node's share of opening incidents and delivering their messages, until it is cancelled."""
