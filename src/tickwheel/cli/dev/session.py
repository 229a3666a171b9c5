"""One `tickwheel dev`, from its start to Ctrl-C."""

import json
import os
import secrets
import select
import signal
import socket
import subprocess
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, NoReturn
from urllib.parse import quote

import typer

from tickwheel.cli.dev.jobs import check_every, prepare_jobs
from tickwheel.cli.dev.sources import Sources
from tickwheel.cli.dev.state import State, open_state
from tickwheel.cli.local import USUAL_PORT, LocalServer, choose_port, local_server
from tickwheel.cli.output import note, say
from tickwheel.dev_access import FOLDER
from tickwheel.errors import Conflict, Invalid, NotFound, Unavailable
from tickwheel.executor.development import NO_SUCH_MODULE, STOP_SECONDS
from tickwheel.model.documents import DOCUMENT, validate

TICK_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class Wishes:
    target: str
    python: str
    every: str | None
    allow: list[str] | None
    django: str | None
    reload: bool


def develop(wishes: Wishes, port: int | None, *, temporary: bool) -> None:
    check_every(wishes.every)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        state = stack.enter_context(open_state(temporary=temporary))
        given = os.environ.get("TICKWHEEL_ADMIN_TOKEN", "").strip()
        token = given or state.access.admin_token or secrets.token_hex(20)
        port = choose_port(port, usual=state.access.port or USUAL_PORT)
        state.change(state.access._replace(port=port, admin_token=None if given else token))
        database = f"sqlite:///{quote(os.fsencode(state.folder))}/dev.db"
        try:
            server = stack.enter_context(local_server(database, port, token, state.access.password))
        except Unavailable as error:
            advice = f"\nIf its database is the cause, delete {FOLDER} to begin without history." * state.kept
            raise Unavailable(f"{error}{advice}") from None
        _Session(wishes, state, server).run()


class _ExecutorProcess:
    """The other end is `tickwheel.executor.development`."""

    def __init__(self, wishes: Wishes, url: str, token: str) -> None:
        self._link, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [wishes.python, "-P", "-m", "tickwheel.executor.development", str(theirs.fileno())],
                # In the environment too, so that a Client in the user's code reaches this server and not a real one.
                env=os.environ | {"TICKWHEEL_SERVER": url, "TICKWHEEL_TOKEN": token},
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C reaches only us, and we stop the executor before its server
            )
        self._heard = b""
        self._listening = True
        self.tell(target=wishes.target, django=wishes.django, allow=wishes.allow, server=url, token=token)

    def tell(self, **fields: object) -> None:
        with suppress(ConnectionError):  # it has ended, which `status` shows
            self._link.sendall(json.dumps(fields).encode() + b"\n")

    def listen(self, seconds: float) -> Any:
        """Its one message, once that is whole. Otherwise None, when it has been silent for so long."""
        while select.select([self._link] if self._listening else [], [], [], seconds)[0]:
            data = b""
            with suppress(ConnectionError):
                data = self._link.recv(65_536)
            self._heard += data
            self._listening = bool(data) and not data.endswith(b"\n")
            if data.endswith(b"\n"):
                return json.loads(self._heard)
        return None

    @property
    def status(self) -> int | None:
        return self._process.poll()

    def stop(self) -> None:
        try:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(STOP_SECONDS)
        finally:  # also after a second Ctrl-C. Its warden ends its workers.
            self._process.kill()
            self._process.wait()
            self._link.close()


class _Session:
    def __init__(self, wishes: Wishes, state: State, server: LocalServer) -> None:
        self._wishes = wishes
        self._state = state
        self._server = server
        self._sources = Sources(os.getcwd()) if wishes.reload else None
        self._greeted = False
        self._reloaded = False

    def run(self) -> NoReturn:
        while True:
            executor = _ExecutorProcess(self._wishes, self._server.url, self._state.access.app_token)
            try:
                first, *others = self._until_saved(executor)
                more = f" and {len(others)} more" if others else ""
                note(f"\n{os.path.relpath(first)}{more} changed; reloading")
            finally:
                executor.stop()
            self._reloaded = True

    def _until_saved(self, executor: _ExecutorProcess) -> list[str]:
        has_stopped = False
        while True:
            status = executor.status  # before listening, so that its last words are heard
            if message := executor.listen(TICK_SECONDS):
                self._answer(executor, message)
            self._server.child.check()
            if status is not None and not has_stopped:
                has_stopped = True
                if self._sources is None or (status == NO_SUCH_MODULE and not self._reloaded and not self._greeted):
                    raise typer.Exit(1)
                note("The executor has stopped. Save a file to start it again.")
            if self._sources and (saved := self._sources.saved()):
                return saved

    def _answer(self, executor: _ExecutorProcess, message: dict[str, Any]) -> None:
        if self._sources:
            self._sources.add(message["files"])
        if (app := message.get("app")) is None:  # the import failed
            return
        try:
            self._give_token_to(app)
            jobs = prepare_jobs(self._server.client, app, message["handlers"], message["jobs"], self._wishes.every)
        except (Invalid, Conflict) as error:
            note(f"error: {error}")
            executor.tell(go=False)
            return
        if not self._greeted:
            self._greet(app, jobs)
            self._greeted = True
        executor.tell(go=True)

    def _give_token_to(self, app: str) -> None:
        """The token stays the same when the app is renamed, since a web process may still be using it."""
        client, access = self._server.client, self._state.access
        document = validate(DOCUMENT, {"apps": [{"name": app, "token": access.app_token}]})
        if access.app == app:
            with suppress(NotFound):  # otherwise its settings, which the user may have changed, stay
                client.app(app)
                return
        elif access.app is not None:
            with suppress(NotFound):
                client.new_token(access.app)
        client.apply(document)
        self._state.change(access._replace(app=app))

    def _greet(self, app: str, jobs: list[str]) -> None:
        url, access = self._server.url, self._state.access
        export = f"export TICKWHEEL_SERVER={url} TICKWHEEL_TOKEN={access.admin_token or '$TICKWHEEL_ADMIN_TOKEN'}"
        say(f"Tickwheel is running at {url}. Log in to its console as admin, with the password {access.password}")
        if self._state.kept:
            say("Your programs and `tickwheel` find it from this folder and those below it. From anywhere else:\n")
            say(f"  {export}\n\nIn another terminal:\n")
        else:
            say(f"In another terminal:\n\n  {export}")
        for job in jobs[:10]:
            say(f"  tickwheel jobs trigger {app}/{job} --wait")
        reload = "Saving a Python file reloads the executor. " if self._wishes.reload else ""
        kept = f"the history stays in {FOLDER}" if self._state.kept else "nothing is kept"
        say(f"\n{reload}Ctrl-C stops everything, and {kept}. Logs and results appear here:\n")
