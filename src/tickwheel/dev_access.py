"""How a program that was given no token finds the `tickwheel dev` of its project.

`dev` keeps its port and tokens in a file that only its user can read, and holds a lock on the file while it runs. A
file that nobody has locked is ignored, so a copy in an image or a repository has no effect.
"""

import json
import os
from pathlib import Path
from typing import IO, NamedTuple

FOLDER = ".tickwheel"
FILE = "dev.json"


class DevAccess(NamedTuple):
    port: int
    app: str | None
    """The app that has `app_token`. None until the user's module has been imported."""
    app_token: str
    admin_token: str | None
    """None if it came from TICKWHEEL_ADMIN_TOKEN: that may be a real server's too, so it is not written down."""
    password: str

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"


def read_access(file: IO[str]) -> DevAccess | None:
    """None unless the file is whole, and private to this user."""
    status = os.fstat(file.fileno())
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        return None
    try:
        fields = json.load(file)
        return DevAccess(*(fields[name] for name in DevAccess._fields))._replace(port=int(fields["port"]))
    except (ValueError, KeyError, TypeError):
        return None


def find_dev(server: object = None) -> DevAccess | None:
    """The `dev` that runs in the current folder or one above it. If a `server` is named, it must be that one."""
    try:
        here = Path.cwd()
    except OSError:
        return None
    for folder in (here, *here.parents):
        if access := _running(folder / FOLDER / FILE):
            names = (access.url, f"http://localhost:{access.port}")
            return access if not server or str(server).strip().rstrip("/") in names else None
    return None


def _running(path: Path) -> DevAccess | None:
    if not os.path.isfile(path):
        return None
    import fcntl

    try:
        with path.open(encoding="utf-8") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return read_access(file)
    except OSError:  # such as another user's
        pass
    return None
