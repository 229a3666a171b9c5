"""A server and other `tickwheel` commands as children of this process, for `demo` and `dev`."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO

from tickwheel.client import Client
from tickwheel.errors import Conflict, Unavailable

HOST = "127.0.0.1"
USUAL_PORT = 8080
START_SECONDS = 60
STOP_SECONDS = 15
_LOG_TAIL_BYTES = 4000


@dataclass(frozen=True, slots=True)
class Child:
    name: str
    process: subprocess.Popen[bytes]
    log: IO[bytes]

    def check(self) -> None:
        """Raise, with the end of its output, if it has stopped."""
        if self.process.poll() is not None:
            self.log.seek(max(0, self.log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            output = self.log.read().decode(errors="replace").strip()
            raise Unavailable(f"the {self.name} stopped with status {self.process.returncode}:\n{output}")


@dataclass(frozen=True, slots=True)
class LocalServer:
    url: str
    token: str
    """The administrator's."""
    password: str
    """Of the user admin."""
    client: Client
    child: Child


@contextmanager
def child_command(args: list[str], settings: Mapping[str, str]) -> Iterator[Child]:
    """Run `tickwheel ARGS` until the block ends or this process dies, however it dies.

    The user's own TICKWHEEL_ settings are kept from it: they may name a real server or database.
    """
    env = {name: value for name, value in os.environ.items() if not name.startswith("TICKWHEEL_")} | dict(settings)
    with (
        tempfile.TemporaryFile() as log,
        # A session of its own keeps Ctrl-C from it, so that children stop in order: executors, then their server.
        subprocess.Popen(
            [sys.executable, "-P", "-m", "tickwheel.cli.child", *args],
            env=env,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as process,
    ):
        try:
            yield Child(args[0], process, log)
        finally:
            try:
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(STOP_SECONDS)
            finally:
                process.kill()


@contextmanager
def local_server(
    db_url: str, port: int | None, admin_token: str | None = None, password: str | None = None, **more: str
) -> Iterator[LocalServer]:
    """A server on loopback that is ready. Port 0 is any free one, and None is 8080 if that is free."""
    port = choose_port(port)
    url, token = f"http://{HOST}:{port}", admin_token or secrets.token_hex(20)
    password = password or secrets.token_hex(6)
    args = ["server", "--host", HOST, "--port", str(port)]
    settings = {"TICKWHEEL_DB": db_url, "TICKWHEEL_ADMIN_TOKEN": token, "TICKWHEEL_ADMIN_PASSWORD": password, **more}
    with child_command(args, settings) as child, Client(url, token) as client:
        deadline = time.monotonic() + START_SECONDS
        while not client.ready():
            child.check()
            if time.monotonic() > deadline:
                raise Unavailable(f"the server at {url} was not ready after {START_SECONDS} s")
            time.sleep(0.05)
        yield LocalServer(url, token, password, client, child)


def choose_port(port: int | None, usual: int = USUAL_PORT) -> int:
    try:
        with socket.create_server((HOST, usual if port is None else port)) as listener:
            return int(listener.getsockname()[1])
    except OSError as error:
        if port is None:
            return choose_port(0)
        raise Conflict(
            f"cannot listen on port {port} ({os.strerror(error.errno or 0)}); choose another --port"
        ) from None
