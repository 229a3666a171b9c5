"""The folder in which `dev` keeps its database and its tokens from one start to the next."""

import fcntl
import json
import os
import secrets
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from tickwheel.cli.output import note
from tickwheel.dev_access import FILE, FOLDER, DevAccess, read_access
from tickwheel.errors import Conflict

LOCK_TRIES = 10


class State:
    def __init__(self, folder: Path, file: IO[str], *, kept: bool) -> None:
        self.folder = folder
        self.kept = kept
        self._file = file
        self.access = read_access(file) or DevAccess(0, None, secrets.token_hex(20), None, secrets.token_hex(6))
        os.fchmod(file.fileno(), 0o600)  # only now: tokens that others could read are not used again

    def change(self, access: DevAccess) -> None:
        self.access = access
        self._file.seek(0)
        json.dump(access._asdict(), self._file)
        self._file.truncate()
        self._file.flush()


@contextmanager
def open_state(*, temporary: bool) -> Iterator[State]:
    """The project's folder, or a temporary one if that is asked for or the project's cannot be had."""
    with ExitStack() as stack:
        state = None
        if not temporary:
            try:
                state = _take(stack, Path.cwd() / FOLDER, kept=True)
            except (OSError, Conflict) as error:
                note(f"warning: cannot use {FOLDER}, so nothing will be kept: {error}")
        if state is None:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tickwheel-dev-"))
            state = _take(stack, Path(folder), kept=False)
        yield state


def _take(stack: ExitStack, folder: Path, *, kept: bool) -> State:
    folder.mkdir(0o700, exist_ok=True)
    if folder.lstat().st_uid != os.geteuid():
        raise Conflict("it belongs to another user")
    folder.chmod(0o700)
    file = stack.enter_context(_open(folder / FILE))
    _lock(file)
    with _open(folder / ".gitignore") as ignore:
        ignore.write("*\n")
    return State(folder, file, kept=kept)


def _open(path: Path) -> IO[str]:
    return open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+", encoding="utf-8")


def _lock(file: IO[str]) -> None:
    for _ in range(LOCK_TRIES):  # a program that looks for `dev` holds the lock for a moment
        try:
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.02)
    raise Conflict("another `tickwheel dev` is running in this folder")
