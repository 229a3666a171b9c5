"""What the executor has to tell the server, kept until the server has stored it."""

import time
from collections import deque
from collections.abc import Callable
from itertools import chain

from tickwheel.model.values import storable
from tickwheel.wire import LOG_HEAD_CHARS, LOG_TAIL_CHARS, MAX_CHUNK_CHARS, LogChunk, Report, Result

REPORT_CHARS = 128_000
"""Small, so that a ping does not wait long behind reports on a slow network."""
UNACKNOWLEDGED_CHARS = 4 * REPORT_CHARS
RESULT_CHARS = 40
BUFFERED_LOG_CHARS = 16_000_000
"""For all runs together."""
JOIN_BELOW_CHARS = 4096
FLOOD_PAUSE_MS = 1000


def clock() -> int:
    """The milliseconds in which reports give times."""
    return time.monotonic_ns() // 1_000_000


class Log:
    """The part of a run's log that is not in a report yet."""

    __slots__ = ("chunks", "rests_until", "run", "size", "written")

    def __init__(self, run: int) -> None:
        self.run = run
        self.chunks: deque[LogChunk] = deque()
        self.size = 0
        self.written = 0
        self.rests_until = 0

    def append(self, text: str) -> None:
        for start in range(0, len(text), MAX_CHUNK_CHARS):
            piece = text[start : start + MAX_CHUNK_CHARS]
            if self.chunks and len(self.chunks[-1].text) + len(piece) < JOIN_BELOW_CHARS:
                self.chunks[-1].text += piece
            else:
                self.chunks.append(LogChunk(self.run, self.written + start, piece))
        self.written += len(text)
        self.size += len(text)

    def take(self, chars: int) -> list[LogChunk]:
        """Remove up to so many characters from the front."""
        taken = []
        while self.chunks and chars > 0:
            chunk = self.chunks.popleft()
            if len(chunk.text) > chars:
                self.chunks.appendleft(LogChunk(self.run, chunk.offset + chars, chunk.text[chars:]))
                chunk.text = chunk.text[:chars]
            taken.append(chunk)
            chars -= len(chunk.text)
            self.size -= len(chunk.text)
        return taken

    def cut_middle(self, head_chars: int, tail_chars: int) -> None:
        head = self.take(head_chars)
        self.take(self.size - tail_chars)
        self.chunks.extendleft(reversed(head))
        self.size += sum(len(chunk.text) for chunk in head)


class Outbox:
    """News piles up here, and is sealed into a report only when the link can send one. That is what makes batches."""

    def __init__(self, wake: Callable[[bool], None]) -> None:
        self._wake = wake
        """Tells the link of news, and whether the server is waiting for it."""
        self._number = 0
        self.draining = False
        self.clear()

    def clear(self) -> None:
        self.ended: set[int] = set()
        """The runs whose results are not acknowledged."""
        self.unacknowledged: deque[tuple[Report, int]] = deque()
        self._unacknowledged_chars = 0
        self._started: dict[int, int] = {}
        self._progress: dict[int, float] = {}
        self._logs: dict[int, Log] = {}
        self._log_chars = 0
        self._results: deque[Result] = deque()
        self._returned: list[int] = []
        self._announce_drain = False
        self._announce_leave = False

    def add_start(self, run: int, at: int) -> None:
        self._started[run] = at
        self._wake(False)

    def add_progress(self, run: int, fraction: float) -> None:
        self._progress[run] = fraction
        self._wake(False)

    def add_log(self, log: Log, text: str) -> None:
        before = log.size
        log.append(storable(text))
        if log.size > LOG_HEAD_CHARS + 2 * LOG_TAIL_CHARS:
            _cut_to_what_is_stored(log)
        self._logs[log.run] = log
        self._log_chars += log.size - before
        if self._log_chars > BUFFERED_LOG_CHARS:
            share = max(1, BUFFERED_LOG_CHARS // (3 * len(self._logs)))
            for other in self._logs.values():
                other.cut_middle(share, share)
            self._log_chars = sum(other.size for other in self._logs.values())
        self._wake(False)

    def add_result(self, result: Result) -> None:
        self._results.append(result)
        self.ended.add(result.run)
        if result.run not in self._logs:  # or the result may have to wait for its log
            self._started.pop(result.run, None)
        self._wake(True)

    def hand_back(self, run: int) -> None:
        self._returned.append(run)
        self._wake(True)

    def drain(self) -> None:
        self.draining = self._announce_drain = True
        self._wake(True)

    def leave(self) -> None:
        self._announce_leave = True
        self._wake(True)

    @property
    def has_news(self) -> bool:
        return bool(self._results or self._started or self._logs or self._progress or self._returned) or (
            self._announce_drain or self._announce_leave
        )

    @property
    def delivered(self) -> bool:
        return not self.has_news and not self.unacknowledged

    @property
    def owes_runs(self) -> bool:
        """Whether going away now would leave the server unsure about a run."""
        return bool(self.ended or self._returned) or any(report.returned for report, _ in self.unacknowledged)

    def seal(self) -> Report | None:
        """The next report, if there is news and the server keeps up."""
        if not self.has_news or self._unacknowledged_chars >= UNACKNOWLEDGED_CHARS:
            return None
        report = Report(number=self._number + 1, clock=clock(), draining=self.draining)
        room = REPORT_CHARS
        behind_log = []
        while self._results and room > 0:
            result = self._results.popleft()
            if (log := self._logs.get(result.run)) is not None:
                room -= self._move_log(log, report, room)
                if log.size:
                    behind_log.append(result)  # to the back, so that a long log holds up no other result
                    continue
            report.results.append(result)
            room -= RESULT_CHARS + len(result.message or "")
        self._results.extend(behind_log)
        for log in list(self._logs.values()):
            if room <= 0:
                break
            if log.rests_until <= report.clock:
                room -= self._move_log(log, report, room)
        report.started, self._started = list(self._started.items()), {}
        report.progress, self._progress = list(self._progress.items()), {}
        report.returned, self._returned = self._returned, []
        report.leaving = self._announce_leave and not self._results and not self._logs
        parts = (report.results, report.logs, report.started, report.progress, report.returned)
        if not (any(parts) or self._announce_drain or report.leaving):
            return None
        self._announce_drain = False
        self._announce_leave &= not report.leaving
        self._number += 1
        chars = REPORT_CHARS - room + RESULT_CHARS
        self.unacknowledged.append((report, chars))
        self._unacknowledged_chars += chars
        return report

    def _move_log(self, log: Log, report: Report, room: int) -> int:
        before = log.size
        _cut_to_what_is_stored(log)
        kept = log.size
        report.logs += log.take(room)
        self._log_chars -= before - log.size
        del self._logs[log.run]
        if log.size:
            self._logs[log.run] = log  # at the back: runs take turns
        if log.written - log.size > LOG_HEAD_CHARS + LOG_TAIL_CHARS:
            # Each further chunk only pushes an older one out of the database. A flood must not keep that busy.
            log.rests_until = report.clock + FLOOD_PAUSE_MS * (kept - log.size) // REPORT_CHARS
        return kept - log.size

    def acknowledge(self, number: int) -> None:
        stored = []
        while self.unacknowledged and self.unacknowledged[0][0].number <= number:
            report, chars = self.unacknowledged.popleft()
            self._unacknowledged_chars -= chars
            stored.append(report.results)
        self.ended.difference_update([result.run for result in chain.from_iterable(stored)])
        if self.has_news:
            self._wake(bool(self._results))


def _cut_to_what_is_stored(log: Log) -> None:
    if log.size > LOG_TAIL_CHARS:
        head = sum(min(len(chunk.text), max(0, LOG_HEAD_CHARS - chunk.offset)) for chunk in log.chunks)
        log.cut_middle(head, LOG_TAIL_CHARS)
