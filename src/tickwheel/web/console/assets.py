"""The scripts and styles that the build hook bundles from `frontend/`."""

import hashlib
from pathlib import Path

from starlette.responses import Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

FOLDER = Path(__file__).with_name("static")


class Assets(StaticFiles):
    """A page asks for each by `version`, and the other files have a hash in their names, so they never go stale."""

    def __init__(self) -> None:
        super().__init__(directory=FOLDER, check_dir=False)
        entries = b"".join(path.read_bytes() for path in sorted(FOLDER.glob("console.*")))
        self.version = hashlib.sha256(entries).hexdigest()[:12]

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["Cache-Control"] = "public, max-age=31536000, immutable"
        response.headers["X-Content-Type-Options"] = "nosniff"
        return response
