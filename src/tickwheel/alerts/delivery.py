"""Empties the outbox: each destination in order, at least once, and apart from every other."""

import logging
from collections import Counter
from collections.abc import Callable

import msgspec

from tickwheel.alerts import senders, wording
from tickwheel.errors import Unavailable
from tickwheel.loops.tasks import Tasks
from tickwheel.model.alerts import EVENTS, ChannelKind, EventKind
from tickwheel.model.values import from_ms
from tickwheel.schedule import load_zone
from tickwheel.store import cluster
from tickwheel.store.alerts import channels, incidents
from tickwheel.store.alerts.channels import ChannelRow, Destination
from tickwheel.store.sql.database import Database

log = logging.getLogger(__name__)

CLAIM_MS = 2 * senders.SEND_SECONDS * 1000
"""When a node dies while sending, another sends the same after so long."""
PACE_MS = 30_000
"""People get at most one message in this time, with all that has gathered."""
FIRST_RETRY_MS = 5000
MAX_RETRY_MS = 600_000
GIVE_UP_MS = 86_400_000
LETTERS_A_POST = 5
LETTERS_A_MESSAGE = 200


class Courier:
    def __init__(self, db: Database, now: Callable[[], int], more: Callable[[], None]) -> None:
        self.db = db
        self.now = now
        self.tasks = Tasks()
        self._more = more
        self._notifier = senders.Notifier()
        self._sending: set[Destination] = set()
        self._quiet_until: dict[Destination, int] = {}

    async def start_sends(self) -> None:
        now = self.now()
        async with self.db.read() as tx:
            ready = await channels.ready(tx, now)
        self._quiet_until = {each: until for each, until in self._quiet_until.items() if now < until <= now + PACE_MS}
        busy = Counter(destination.channel for destination in self._sending)
        for destination in ready:
            is_free = destination not in self._sending and destination not in self._quiet_until
            if is_free and busy[destination.channel] < senders.SENDS_A_CHANNEL:
                busy[destination.channel] += 1
                self._sending.add(destination)
                self.tasks.spawn(self._deliver_quietly(destination))

    async def _deliver_quietly(self, destination: Destination) -> None:
        try:
            if await self._deliver(destination):
                self._more()
        except Unavailable as error:
            log.warning("alert_outbox_unavailable: %s", error, extra={"channel": destination.channel})
        finally:
            self._sending.discard(destination)

    async def _deliver(self, destination: Destination) -> bool:
        async with self.db.write() as tx:
            await incidents.lock(tx)
            channel = (await channels.by_name(tx)).get(destination.channel)
            is_webhook = channel is not None and channel.kind == ChannelKind.WEBHOOK
            limit = LETTERS_A_POST if is_webhook else LETTERS_A_MESSAGE
            letters = await channels.first_letters(tx, destination, self.now(), limit)
            if channel is None or not letters:
                return False
            ids, attempts = [letter.id for letter in letters], letters[0].attempts + 1
            await channels.postpone(tx, ids, self.now() + CLAIM_MS, attempts)
        events = [event for letter in letters for event in msgspec.json.decode(letter.events, type=list[msgspec.Raw])]
        error = await self._send(channel, destination.recipient, events, sum(each.event_count for each in letters))
        now = self.now()
        if error is None and not is_webhook:
            self._quiet_until[destination] = now + PACE_MS
        async with self.db.write() as tx:
            await incidents.lock(tx)
            await channels.note_try(tx, channel.name, now, error)
            if error is None:
                await channels.discard(tx, ids)
                return True
            log.warning("alert_not_delivered: %s", error, extra={"channel": channel.name, "attempt": attempts})
            await channels.postpone(tx, ids, now + min(FIRST_RETRY_MS << min(attempts - 1, 10), MAX_RETRY_MS), attempts)
            if given_up := await channels.discard_older(tx, destination, now - GIVE_UP_MS):
                fields = {"channel": channel.name, "count": given_up}
                log.warning("alerts_given_up: not delivered within a day", extra=fields)
        return False

    async def test(self, channel: ChannelRow, recipient: str) -> str | None:
        """Returns what went wrong."""
        event = {"id": f"test-{self.now()}", "kind": EventKind.TEST, "at": from_ms(self.now()), "incident": None}
        return await self._send(channel, recipient, [msgspec.Raw(msgspec.json.encode(event))], 1)

    async def _send(self, channel: ChannelRow, recipient: str, events: list[msgspec.Raw], total: int) -> str | None:
        async with self.db.read() as tx:
            settings = await cluster.settings(tx)
        name = " ".join(settings.get(cluster.NAME, "Tickwheel").split())
        try:
            if channel.kind == ChannelKind.WEBHOOK:
                await senders.post_signed(channel, msgspec.json.encode({"cluster": name, "events": events}))
            else:
                first = EVENTS.validate_json(msgspec.json.encode(events[:200]))
                title, body = wording.compose(first, total, name, load_zone(settings[cluster.ZONE]))
                worst = min((event.kind for event in first), key=list(EventKind).index)
                await self._notifier.send(channel, recipient, worst, title, body)
        except Unavailable as error:
            return str(error)
        return None
