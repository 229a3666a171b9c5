"""Executors coming and going."""

import logging
from collections.abc import Callable, Collection

from tickwheel.engine.dispatcher import Dispatcher
from tickwheel.engine.state import LANE, App, Channel, Peer, Run
from tickwheel.model.apps import LinkKind
from tickwheel.model.runs import Reason, State
from tickwheel.store.runs.ledger import Profile

log = logging.getLogger(__name__)

NATIVE_LINGER_MS = 15_000
"""How long a native executor may stay away before its runs are lost."""
REGISTRATION_MS = 90_000


class Members:
    def __init__(self, dispatcher: Dispatcher, open_xxl: Callable[[Peer], Channel]) -> None:
        self.dispatcher = dispatcher
        self.journal = dispatcher.journal
        self.clock = dispatcher.clock
        self._open_xxl = open_xxl
        self.on_native_change: Callable[[int], None] = lambda app_id: None
        """Called once a native executor's going is stored."""

    def add(self, app: App, name: str, profile: Profile) -> Peer:
        """Take an executor into memory. One that we have not heard from yet has its usual time to call."""
        peer = app.peers[name] = Peer(app, name, profile)
        if peer.xxl:
            peer.channel = self._open_xxl(peer)
            peer.expires_at = self.clock.elapsed() + REGISTRATION_MS if profile.registered else None
        else:
            peer.expires_at = self.clock.elapsed() + NATIVE_LINGER_MS
        self.set_online(peer, peer.xxl)
        return peer

    def set_online(self, peer: Peer, online: bool) -> None:
        peer.profile.online = online
        self._changed(peer)

    def _changed(self, peer: Peer) -> None:
        app = peer.app
        present = app.peers.get(peer.name) is peer
        peer.usable = present and peer.profile.online and not peer.profile.draining and not peer.profile.drained
        app.candidates.clear()
        app.rings.clear()
        app.members_changed = True
        self.journal.open(app).peers.add(peer.name)
        if peer.usable:
            self.dispatcher.retry_unplaced(app, self.clock.now())
            return
        lanes, peer.lanes = peer.lanes, {}
        for lane in lanes.values():
            for run in lane:
                if run.phase is LANE and run.peer is peer:
                    self.dispatcher.take_back(run)

    def drain(self, peer: Peer) -> None:
        if not peer.profile.draining:
            peer.profile.draining = True
            self._changed(peer)

    def set_drained(self, peer: Peer, drained: bool) -> None:
        peer.profile.drained = drained
        self._changed(peer)

    def remove(self, peer: Peer) -> None:
        app = peer.app
        del app.peers[peer.name]
        self._changed(peer)
        for run in list(peer.sent):
            self.dispatcher.end(run, State.LOST, Reason.EXECUTOR_GONE)
        log.info("executor_left app=%s executor=%r", app.name, peer.name)
        if not peer.xxl:
            self._announce(app)
        elif peer.channel is not None:
            peer.channel.close()

    def _announce(self, app: App) -> None:
        self.journal.then(app, lambda stored: self.on_native_change(app.id) if stored else None)

    # Native executors

    def connect(self, app: App, name: str, profile: Profile, held: Collection[int], channel: Channel) -> Peer:
        """A native executor has said which runs it holds, which settles every doubt about it."""
        peer = app.peers.get(name)
        if peer is None:
            peer = self.add(app, name, profile)
            log.info("executor_joined app=%s executor=%r", app.name, name)
        elif peer.channel is not None:
            peer.channel.close()
        profile.joined_at, profile.drained = peer.profile.joined_at, peer.profile.drained
        peer.profile, peer.channel, peer.expires_at = profile, channel, None
        absent = [run for run in peer.sent if run.id not in held]
        peer.used = {}
        for run in peer.sent:
            run.places = peer.pools_of(run.fire.job.plan.handler)
            for pool in run.places:
                peer.used[pool] = peer.used.get(pool, 0) + 1
            if run.reason is not None and run.id in held:
                self.dispatcher.tell_to_stop(run)
        self.set_online(peer, True)
        self.never_got(absent)
        return peer

    def never_got(self, runs: list[Run]) -> None:
        for run in sorted(runs, key=lambda run: run.fire.due):
            if run.started_at is None:
                self.dispatcher.take_back(run)
            else:
                self.dispatcher.end(run, State.LOST, Reason.NO_RESULT)

    def disconnect(self, peer: Peer) -> None:
        peer.channel = None
        if peer.app.peers.get(peer.name) is peer:
            peer.expires_at = self.clock.elapsed() + NATIVE_LINGER_MS
            self.set_online(peer, False)

    # XXL executors

    def register(self, app: App, address: str, *, sends_app_name: bool) -> None:
        peer = app.peers.get(address)
        if peer is None:
            log.info("executor_joined app=%s executor=%r", app.name, address)
            peer = self._add_xxl(app, address)
        profile = peer.profile
        peer.expires_at = self.clock.elapsed() + REGISTRATION_MS
        if not profile.registered or profile.draining or profile.sends_app_name != sends_app_name:
            profile.registered, profile.draining, profile.sends_app_name = True, False, sends_app_name
            self._changed(peer)

    def _add_xxl(self, app: App, address: str) -> Peer:
        return self.add(app, address, Profile(link=LinkKind.XXL, joined_at=self.clock.now()))

    def deregister(self, peer: Peer) -> None:
        """It gets no more runs, but stays known until those it has are settled: it may be finishing them."""
        peer.profile.registered, peer.expires_at = False, None
        self.journal.open(peer.app).peers.add(peer.name)
        if peer.name not in peer.app.spec.addresses:
            self.drain(peer)
            for run in peer.sent:
                run.watched().probe_at = 0
            if not peer.sent:
                self.remove(peer)

    def follow_addresses(self, app: App) -> None:
        listed = set(app.spec.addresses)
        for peer in list(app.peers.values()):
            if peer.xxl and not peer.profile.registered and peer.name not in listed:
                self.deregister(peer)
        for address in app.spec.addresses:
            peer = app.peers.get(address) or self._add_xxl(app, address)
            peer.profile.draining = False
            self._changed(peer)
        app.candidates.clear()
        app.rings.clear()
