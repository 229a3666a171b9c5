"""The executor's side of its warden: starts it, tells it what it must know, and dismisses it."""

import asyncio
import functools
import json
import logging
import os
import secrets
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from tickwheel.executor import warden

log = logging.getLogger("tickwheel.executor")


@functools.cache
def _mark_of(pid: int) -> str:
    return secrets.token_hex(8)


def mark_environment() -> None:
    """From now on, the programs that this process starts inherit a variable by which the warden can find them."""
    os.environ[warden.MARK_VARIABLE] = _mark_of(os.getpid())


class WardenProcess:
    def __init__(self) -> None:
        self.leaders: set[int] = set()
        """The executor's children. Each leads a session."""
        self._notice: warden.Notice | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._lifeline = os.pipe()
        """Nothing is written to it. It reaches its end when this process and all its forks are gone."""

    def start(self) -> None:
        """An executor can work without a warden, so a failure is only logged."""
        try:
            # In uWSGI or a frozen application, `sys.executable` would start the host program a second time.
            if "python" not in Path(sys.executable or "").name.lower():
                raise OSError(f"sys.executable is {sys.executable!r}, which is not Python")
            arguments = [str(os.getpid()), str(self._lifeline[0]), _mark_of(os.getpid())]
            self._process = subprocess.Popen(
                [sys.executable, "-P", warden.__file__, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                bufsize=0,
                pass_fds=self._lifeline[:1],
                env={name: value for name, value in os.environ.items() if not name.startswith("TICKWHEEL_")},
                start_new_session=True,
            )
        except OSError as error:
            log.warning("no warden, so nothing will clean up or tell the server if this process dies: %s", error)
            return
        for leader in self.leaders:
            self._tell("add", leader)
        self._tell("notice", self._notice)

    def restart_if_killed(self) -> None:
        """One that failed by itself would only fail again, and has printed why."""
        if self._process is not None and (self._process.poll() or 0) < 0:
            self._close_input()
            self.start()

    def add(self, leader: int) -> None:
        self.leaders.add(leader)
        self._tell("add", leader)

    def remove(self, leader: int) -> None:
        self.leaders.discard(leader)
        self._tell("remove", leader)

    def send_on_death(self, notice: warden.Notice) -> None:
        self._notice = notice
        self._tell("notice", notice)

    def _tell(self, verb: str, value: object = None) -> None:
        if self._process and self._process.stdin and not self._process.stdin.closed:
            with suppress(BrokenPipeError):  # a new warden is told everything when it starts
                self._process.stdin.write(json.dumps([verb, value]).encode() + b"\n")

    def _close_input(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()

    async def close(self, *, has_runs: bool) -> None:
        """If the executor stops with runs that have no result, the warden stays to report the end of the process."""
        for leader in list(self.leaders):
            await asyncio.to_thread(warden.end_family, leader)
            self.remove(leader)
        if not has_runs:
            self._tell("quit")
        self._close_input()
        process, self._process = self._process, None
        os.close(self._lifeline[0])
        if has_runs and process is not None:  # the lifeline's writing end stays open for the life of this process
            threading.Thread(target=process.wait, name="tickwheel-reaper", daemon=True).start()
            return
        os.close(self._lifeline[1])
        if process is not None:
            with suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(process.wait, 2)
