"""A temporary file for the log text that does not fit in memory while it waits for the server."""

import errno
import os
import tempfile
from typing import IO, NamedTuple

BLOCK_BYTES = 8192
MAX_SPOOL_BYTES = 1024**3


class Block(NamedTuple):
    """Where a piece of a log lies in the file."""

    offset: int
    """In the run's log, in characters."""
    chars: int
    position: int
    """In the file, in bytes."""
    length: int


class Spool:
    """The file is made of equal blocks, which are reused. It has no name, so it vanishes with the process."""

    def __init__(self, max_bytes: int = MAX_SPOOL_BYTES) -> None:
        self._max_bytes = max_bytes
        self._file: IO[bytes] | None = None
        self._end = 0
        self._free: list[int] = []
        self.chars = 0

    def store(self, offset: int, text: str) -> Block:
        """Store as much of the start of `text` as fits in one block. Raises `OSError` if there is no room."""
        position = self._free[-1] if self._free else self._end
        if position + BLOCK_BYTES > self._max_bytes:
            raise OSError(errno.EFBIG, f"the file has reached its limit of {self._max_bytes >> 20} MiB")
        if self._file is None:
            self._file = tempfile.TemporaryFile(prefix="tickwheel-logs-", buffering=0)  # noqa: SIM115
        fitting = text.encode()[:BLOCK_BYTES].decode(errors="ignore")  # drops a character that was cut in two
        data = fitting.encode()
        if os.pwrite(self._file.fileno(), data, position) < len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if self._free:
            self._free.pop()
        else:
            self._end += BLOCK_BYTES
        self.chars += len(fitting)
        return Block(offset, len(fitting), position, len(data))

    def take(self, block: Block) -> str:
        """Read a block's text, and free the block."""
        assert self._file is not None
        text = os.pread(self._file.fileno(), block.length, block.position).decode()
        self.free(block)
        return text

    def free(self, block: Block) -> None:
        self._free.append(block.position)
        self.chars -= block.chars
        if not self.chars:
            self.clear()

    def clear(self) -> None:
        """Forget every block, and give the disk space back."""
        if self._file is not None:
            self._file.close()
        self._file, self._end, self._free, self.chars = None, 0, [], 0
