"""Lets the triggers that a process makes at the same time share a request."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

from tickwheel.errors import TickwheelError, Unavailable

MOST_TRIGGERS = 1000
MOST_BYTES = 1_000_000
FEW = 4
GAP_SECONDS = 0.0005
"""Among more than a few callers, a request waits for as long as they come back no further apart than this."""


class Merger:
    """One request of a job is under way at a time. What comes meanwhile goes with the next."""

    def __init__(self, send: Callable[[list[bytes]], list[int]]) -> None:
        self._send = send
        self._lock = threading.Lock()
        self._waiting: list[tuple[bytes, Future[int]]] = []
        self._is_sending = False
        self._expected = 0
        """How many there will be if all who have just been answered call again at once, as callers in loops do."""
        self._all_back = threading.Event()

    def add(self, trigger: bytes) -> tuple[Future[int], bool]:
        """If the second is True, nobody is sending, and the caller must call `send_here` or `send_in_background`."""
        future: Future[int] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            self._waiting.append((trigger, future))
            if len(self._waiting) == self._expected:
                self._all_back.set()
            must_send, self._is_sending = not self._is_sending, True
        return future, must_send

    def send_here(self) -> None:
        """Sends one request in the caller's thread, and leaves any further ones to another."""
        try:
            self._send_next()
        finally:
            if self._goes_on():
                self.send_in_background()

    def send_in_background(self) -> None:
        threading.Thread(target=self._send_all, name="tickwheel-triggers", daemon=True).start()

    def _send_all(self) -> None:
        while True:
            self._let_callers_come_back()
            if not self._goes_on():
                return
            self._send_next()

    def _let_callers_come_back(self) -> None:
        """Otherwise they would fall into two groups that take turns, and each request would carry half as much."""
        seen = -1
        while self._expected > FEW and seen < len(self._waiting) < self._expected:
            seen = len(self._waiting)
            self._all_back.wait(GAP_SECONDS)
        self._expected = 0

    def _goes_on(self) -> bool:
        with self._lock:
            self._is_sending = bool(self._waiting)
            return self._is_sending

    def _send_next(self) -> None:
        with self._lock:
            count = size = 0
            while count < min(len(self._waiting), MOST_TRIGGERS) and size < MOST_BYTES:
                size += len(self._waiting[count][0])
                count += 1
            batch, self._waiting = self._waiting[:count], self._waiting[count:]
        try:
            self._settle(batch)
        except BaseException as error:
            # An interrupt, or a timeout that a framework raises, is meant for this thread's caller alone.
            for _, future in batch:
                if not future.done():
                    future.set_exception(
                        Unavailable(f"the request was cut short by {error!r}, and may have been stored")
                    )
            if threading.current_thread().name != "tickwheel-triggers":
                raise

    def _settle(self, batch: list[tuple[bytes, Future[int]]]) -> None:
        try:
            ids = self._send([trigger for trigger, _ in batch])
        except TickwheelError as error:
            if len(batch) > 1 and not isinstance(error, Unavailable):  # one may be to blame, and nothing was stored
                self._settle(batch[: len(batch) // 2])
                self._settle(batch[len(batch) // 2 :])
                return
            for _, future in batch:
                future.set_exception(type(error)(str(error).replace("triggers[0].", "").replace("triggers[0]: ", "")))
        else:
            self._all_back.clear()
            self._expected = len(batch) + len(self._waiting)
            for (_, future), run_id in zip(batch, ids, strict=True):
                future.set_result(run_id)
