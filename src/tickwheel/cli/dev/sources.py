"""Notices when Python files are saved. It polls, which needs no library and works on every kind of mount."""

import glob
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

POLL_SECONDS = 0.2
SETTLE_SECONDS = 0.05
REST_PER_SCAN = 10
"""In a large tree, it rests this many times as long as a scan takes."""
_NOT_SOURCES = {"__pycache__", "node_modules", "site-packages"}
_MARKS_OF_AN_ENVIRONMENT = {"pyvenv.cfg", "conda-meta"}

Stamps = dict[str, tuple[int, int, int]]


class Sources:
    """The Python files under a folder, and others that are added."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._added: set[str] = set()
        self._next_scan = 0.0
        self._known = self._scan()

    def add(self, files: Iterable[str]) -> None:
        new = set(files) - self._added
        self._added |= new
        self._known = _stamps(new) | self._known

    def saved(self) -> list[str]:
        """The files that were changed, made or deleted since the last call."""
        if time.monotonic() < self._next_scan or (now := self._scan()) == self._known:
            return []
        time.sleep(SETTLE_SECONDS)  # an editor, a formatter or git writes in several steps
        if self._scan() != now:
            return []
        changed = sorted({path for path, _ in now.items() ^ self._known.items()})
        self._known = now
        for path in changed:
            _forget_bytecode(Path(path))
        return changed

    def _scan(self) -> Stamps:
        began = time.monotonic()
        stamps = _stamps({*self._walk(), *self._added})
        ended = time.monotonic()
        self._next_scan = ended + max(POLL_SECONDS, REST_PER_SCAN * (ended - began))
        return stamps

    def _walk(self) -> Iterator[str]:
        for folder, folders, files in os.walk(self._folder):
            if folder != self._folder and _MARKS_OF_AN_ENVIRONMENT.intersection(files + folders):
                folders.clear()
                continue
            folders[:] = [name for name in folders if name[0] != "." and name not in _NOT_SOURCES]
            yield from (os.path.join(folder, name) for name in files if name.endswith(".py") and name[0] != ".")


def _stamps(paths: Iterable[str]) -> Stamps:
    stamps = {}
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            stamps[path] = status.st_mtime_ns, status.st_size, status.st_ino
    return stamps


def _forget_bytecode(source: Path) -> None:
    """Python would take it for current after an edit that keeps the file's size and comes in the same second."""
    with suppress(OSError):
        for compiled in (source.parent / "__pycache__").glob(f"{glob.escape(source.stem)}.*.pyc"):
            compiled.unlink()
