"""Ends families of processes. As a program, it does so for an executor that died before it could.

Each child of the executor leads a session of its own. The executor writes `+PID` and `-PID` lines to the warden as
children come and go; when the executor is gone, however it went, the warden ends those that are left.
"""

import os
import select
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil


def family(leader: int) -> set[psutil.Process]:
    """The living processes of this session, and their descendants in other sessions."""
    members = set()
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if pid and os.getsid(pid) == leader:
                members.add(psutil.Process(pid))
    pids = {member.pid for member in members}
    for member in list(members):
        with suppress(psutil.Error):
            if member.ppid() not in pids:
                members.update(member.children(recursive=True))
    return members


def send(processes: Iterable[psutil.Process], number: signal.Signals) -> set[psutil.Process]:
    """Returns those that were alive to get it."""
    reached = set()
    for process in processes:
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                process.send_signal(number)
                reached.add(process)
    return reached


def end_family(leader: int, known: Iterable[psutil.Process] = ()) -> None:
    """Returns once all are dead. `known` are members seen earlier, whose parents may have gone since."""
    # Frozen first, so that none can start a child between the last look and the kill.
    members = {*known, *family(leader)}
    alive = send(members, signal.SIGSTOP)
    while alive and (alive := send(alive | family(leader), signal.SIGKILL)):
        time.sleep(0.005)
    if os.getpid() == 1:  # first in a container, the executor inherits orphans, and nobody else will reap them
        for member in members:
            if member.pid != leader and member.is_running():
                with suppress(ChildProcessError):
                    os.waitpid(member.pid, os.WNOHANG)


def watch(executor: int) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    leaders: set[int] = set()
    with open(0, "rb", buffering=0) as orders:
        while True:
            if select.select([orders], [], [], 0.5)[0]:
                if not (line := orders.readline()):
                    break
                (leaders.add if line.startswith(b"+") else leaders.discard)(int(line[1:]))
            elif os.getppid() != executor:  # a fork of the executor holds the pipe open
                break
    for leader in leaders:
        end_family(leader)


if __name__ == "__main__":
    watch(int(sys.argv[1]))
