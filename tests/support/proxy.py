"""A TCP proxy on loopback that can delay, cut, silence and eavesdrop on what passes through it."""

import asyncio
import re
import threading
from contextlib import suppress

COMMIT = re.compile(rb"COMMIT(?!TED)")


class _Line:
    def __init__(self, near, far):
        self.writers = (near, far)
        self.open = asyncio.Event()
        self.open.set()
        self.doomed = False
        self.on_answer = None
        self.answered = False

    def drop(self):
        for writer in self.writers:
            writer.transport.abort()
        self.open.set()


class Proxy:
    def __init__(self, target_port):
        self.target_port = target_port
        """Where new connections go."""
        self.delay_ms = 0
        """The time that is added to each round trip, half in each direction."""
        self.round_trips = 0
        """How often a client has spoken after an answer."""
        self._lines = set()
        self._mode = "open"
        self._trap = None
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.port = self._server.sockets[0].getsockname()[1]
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        async def close():
            self._server.close()
            self._cut()
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def connections(self):
        return len(self._lines)

    def cut(self):
        """Reset every connection, and each new one."""
        self._loop.call_soon_threadsafe(self._cut)

    def _cut(self):
        self._mode = "cut"
        for line in self._lines:
            line.drop()

    def silence(self):
        """Pass nothing on, not even that one side has closed."""

        def silence():
            self._mode = "silent"
            for line in self._lines:
                line.open.clear()

        self._loop.call_soon_threadsafe(silence)

    def heal(self, *, old_connections=True):
        """Without `old_connections` only new ones work, as after a firewall has lost its state."""

        def heal():
            self._mode = "open"
            for line in self._lines:
                if old_connections:
                    line.open.set()
                elif not line.open.is_set():
                    self._loop.call_later(20, line.drop)

        self._loop.call_soon_threadsafe(heal)

    def on_statement(self, pattern, action, seconds=4):
        """Call `action` just before the next matching statement is passed on. False if none came."""

        def trap(line, data):
            if re.search(pattern, data):
                action()
                return True
            return False

        return self._set(trap, seconds)

    def freeze_at(self, pattern, *, at_commit=False, seconds=4):
        """Silence every open connection just before the next matching statement, or before its transaction's commit.

        New connections work, and `heal` thaws the old ones. False if no such statement came.
        """

        def trap(line, data):
            line.doomed = line.doomed or bool(re.search(pattern, data))
            if line.doomed and (not at_commit or COMMIT.search(data)):
                for each in self._lines:
                    each.open.clear()
                return True
            return False

        return self._set(trap, seconds)

    def lose_commit_answer(self, pattern, *, silently, seconds=4):
        """The next transaction with a matching statement commits, and its client never hears so."""

        def trap(line, data):
            line.doomed = line.doomed or bool(re.search(pattern, data))
            if line.doomed and COMMIT.search(data):
                line.on_answer = line.open.clear if silently else line.drop
                self._loop.call_later(20, line.drop)
                return True
            return False

        return self._set(trap, seconds)

    def _set(self, trap, seconds):
        for line in list(self._lines):
            line.doomed = False
        sprung = threading.Event()
        self._trap = (trap, sprung)
        sprung.wait(seconds)
        self._trap = None
        return sprung.wait(0.05)

    async def _serve(self, near_reader, near):
        try:
            far_reader, far = await asyncio.open_connection("127.0.0.1", self.target_port)
        except OSError:
            near.transport.abort()
            return
        line = _Line(near, far)
        self._lines.add(line)
        if self._mode == "cut":
            line.drop()
        elif self._mode == "silent":
            line.open.clear()
        await asyncio.gather(self._pump(line, near_reader, far, True), self._pump(line, far_reader, near, False))
        self._lines.remove(line)

    async def _pump(self, line, reader, writer, is_request):
        on_the_way = asyncio.Queue()
        delivery = asyncio.create_task(self._deliver(on_the_way, writer))
        with suppress(OSError):
            while data := await reader.read(65536):
                self.round_trips += is_request and line.answered
                line.answered = not is_request
                if is_request and (trap := self._trap) and trap[0](line, data):
                    self._trap = None
                    trap[1].set()
                elif not is_request and line.on_answer:
                    line.on_answer()
                await line.open.wait()
                if writer.is_closing():
                    break
                on_the_way.put_nowait((self._loop.time() + self.delay_ms / 2000, data))
        await line.open.wait()
        on_the_way.put_nowait(None)
        await delivery
        writer.close()

    async def _deliver(self, on_the_way, writer):
        while item := await on_the_way.get():
            arrival, data = item
            if (seconds := arrival - self._loop.time()) > 0:
                await asyncio.sleep(seconds)
            if not writer.is_closing():
                writer.write(data)
