"""Finds the jobs that are due within the look-ahead, a page at a time, and shares the pages out among the apps."""

from collections import Counter
from collections.abc import Collection
from operator import itemgetter

from tickwheel.engine.clock import Clock
from tickwheel.store.runs import ledger
from tickwheel.store.sql.database import Tx
from tickwheel.store.sql.dialects.base import Rows

LOOKAHEAD_MS = 5000
PAGE = 2000
"""Runs that one pass plans. Results and other apps' marks wait for its commit, so it must stay short under overload."""
PAGES_TO_A_LATE_ONE = 8
SCAN_AT_MS = 300
"""Into each second. Most due times are whole seconds, and a scan then would be in their way."""


class Scan:
    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.jobs_per_page = PAGE
        self._round_at = 0
        self._horizon: int | None = None
        """While a round of the small apps is under way. It stays fixed, so that the round reaches every one of them."""
        self._large: list[int] = []
        """Apps that get pages of their own, in turn, so that a flood in one delays no other."""
        self._pages: Counter[int] = Counter()
        self._rested_at = 0
        self._just_planned: Collection[int] = ()

    def begin_round(self) -> None:
        self._round_at = 0

    @property
    def has_more(self) -> bool:
        """Whether another page follows at once."""
        return self._horizon is not None or bool(self._large)

    @property
    def is_behind(self) -> bool:
        """Whether it has been reading page after page for longer than a round should take."""
        return self.has_more and self.clock.now() - self._rested_at > 1000

    def ms_until_work(self) -> int:
        if self.has_more:
            return 0
        wait = self._round_at - self.clock.now()
        return wait if wait <= 1000 else 0  # more means that the clock has stepped back

    def planned(self, jobs: int, runs: int) -> None:
        """Size the next page by how many runs this one's jobs made."""
        self.jobs_per_page = max(PAGE * jobs // max(runs, jobs), 1)

    def halve(self) -> None:
        self.jobs_per_page = max(self.jobs_per_page // 2, 1)

    async def read_page(self, tx: Tx, app_ids: set[int], just_planned: Collection[int]) -> Rows:
        """Job, app and next due time. The stored due times of the jobs in `just_planned` are out of date."""
        now, self._just_planned = self.clock.now(), just_planned
        if not self.has_more:
            self._rested_at = now
        if self._horizon is None and not 0 < self._round_at - now <= 1000:
            self._horizon = now + LOOKAHEAD_MS
            self._round_at = (now - SCAN_AT_MS) // 1000 * 1000 + 1000 + SCAN_AT_MS
        large = [app_id for app_id in self._large if app_id in app_ids]
        rows = await self._small_apps_page(tx, app_ids.difference(large), now)
        page: Rows = []
        if large:
            app_id = large.pop(0)
            page = await self._large_app_page(tx, app_id, now)
            large += [app_id] if len(page) == self.jobs_per_page else []
        self._large = large + [app_id for app_id in self._newly_large(rows) if app_id not in large]
        return [*rows, *page]

    async def _large_app_page(self, tx: Tx, app_id: int, now: int) -> Rows:
        """Jobs that can still be on time come first.

        A late run takes more writes, so earliest first would keep an app behind for ever at a rate that it can hold.
        """
        self._pages[app_id] += 1
        limit, horizon = self.jobs_per_page, now + LOOKAHEAD_MS
        if self._pages[app_id] % PAGES_TO_A_LATE_ONE == 0:
            return await self._due_jobs(tx, [app_id], until=horizon, limit=limit)
        page = await self._due_jobs(tx, [app_id], after=now, until=horizon, limit=limit)
        late = await self._due_jobs(tx, [app_id], until=now, limit=limit - len(page)) if len(page) < limit else []
        return [*page, *late]

    async def _small_apps_page(self, tx: Tx, app_ids: Collection[int], now: int) -> Rows:
        if self._horizon is None:
            return []
        until = min(self._horizon, now + LOOKAHEAD_MS)  # the clock may have stepped back since the round began
        rows = await self._due_jobs(tx, sorted(app_ids), until=until, limit=self.jobs_per_page) if app_ids else []
        if len(rows) < self.jobs_per_page:
            self._horizon = None
        return rows

    async def _due_jobs(self, tx: Tx, app_ids: list[int], *, after: int | None = None, until: int, limit: int) -> Rows:
        stale = self._just_planned
        rows = await ledger.due_jobs(tx, app_ids, after=after, until=until, limit=limit + len(stale))
        return sorted((row for row in rows if row[0] not in stale), key=itemgetter(2))[:limit]

    def _newly_large(self, rows: Rows) -> list[int]:
        counts = Counter(row[1] for row in rows) if len(rows) == self.jobs_per_page else {}
        return [app_id for app_id, count in counts.items() if count > len(rows) // 4]
