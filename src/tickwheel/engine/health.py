"""Which of this node's apps it cannot fire, and for how long one that keeps failing is left alone."""

from collections.abc import Callable
from dataclasses import dataclass

from tickwheel.engine.clock import Clock

FAILURES_TO_STALL = 3
UNSERVED_TO_STALL_MS = 15_000
HEALTHY_AFTER_MS = 10_000
LONGEST_REST_MS = 5000


@dataclass(slots=True)
class _Spell:
    """From when an app is claimed or fails until it is served without trouble."""

    began: int
    """On `Clock.elapsed`, so that an outage of the database is no stall."""
    failures: int = 0
    why: str = "reading it from the database has not ended"
    last_at: int = 0
    """When it last failed, or has since begun to send, on the monotonic clock."""
    is_served: bool = False


class Health:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._spells: dict[int, _Spell] = {}

    def claimed(self, app_id: int) -> None:
        self._spells.setdefault(app_id, _Spell(self._clock.elapsed())).is_served = False

    def failed(self, app_id: int, why: str) -> None:
        self.claimed(app_id)
        spell = self._spells[app_id]
        spell.failures, spell.why, spell.last_at = spell.failures + 1, why, self._clock.monotonic()

    def served(self, app_id: int) -> None:
        spell = self._spells.get(app_id)
        if spell is not None and spell.failures:
            spell.is_served, spell.last_at = True, self._clock.monotonic()
        elif spell is not None:
            del self._spells[app_id]

    def review(self, is_ours: Callable[[int], bool]) -> None:
        """Forget the trouble of apps that are well again, or that another node leads."""
        well_since = self._clock.monotonic() - HEALTHY_AFTER_MS
        for app_id, spell in list(self._spells.items()):
            if not is_ours(app_id) or (spell.is_served and spell.last_at < well_since):
                del self._spells[app_id]

    def stalled(self) -> dict[int, str]:
        """Each with the latest cause."""
        long_ago = self._clock.elapsed() - UNSERVED_TO_STALL_MS
        return {
            app_id: spell.why
            for app_id, spell in self._spells.items()
            if spell.failures >= FAILURES_TO_STALL or (not spell.is_served and spell.began < long_ago)
        }

    def why_failed(self, app_id: int) -> str | None:
        spell = self._spells.get(app_id)
        return spell.why if spell is not None and spell.failures else None

    def is_resting(self, app_id: int) -> bool:
        """An app that keeps failing is tried ever less often, so that it leaves the node to the others."""
        spell = self._spells.get(app_id)
        if spell is None or spell.failures < FAILURES_TO_STALL:
            return False
        return self._clock.monotonic() < spell.last_at + min(25 << min(spell.failures, 10), LONGEST_REST_MS)
