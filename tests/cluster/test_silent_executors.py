"""A native executor behind a backlog of orders, at its app's leader and relayed through another node."""

import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.client import ClientProtocol
from websockets.frames import DATA_OPCODES, Frame
from websockets.uri import parse_uri

from tests.cluster.steps import define
from tests.faults.executors import ExecutorProcess, token_of
from tests.support.waiting import PATIENCE_SECONDS, wait_for
from tickwheel import wire
from tickwheel.web.sockets import SILENT_SECONDS

ORDERS = 400
"""Of 64 KiB each, which is more than the kernel buffers."""


@pytest.fixture
def nodes(postgresql, start_nodes):
    """Whichever leads the app, the other relays."""
    both = start_nodes(*[postgresql.new_database()] * 2)
    define(both[0].client, ["native"], large={"shards": ORDERS, "params": "p" * 65_536})
    return both


def online(node):
    return sum(executor.online for executor in node.client.executors("native"))


def test_a_frozen_executor_goes_offline_whatever_waits_to_be_written(nodes, stack, tmp_path, monkeypatch):
    monkeypatch.setenv("TICKWHEEL_CONCURRENCY", str(ORDERS))
    executors = [stack.enter_context(ExecutorProcess("native", tmp_path, [node.url])) for node in nodes]
    wait_for(lambda: online(nodes[0]) == 2)
    for executor in executors:
        executor.process.send_signal(signal.SIGSTOP)
    nodes[0].client.trigger("native", "large")
    wait_for(lambda: online(nodes[0]) == 0)


class SlowExecutor:
    """It answers pings as it comes to them, and sends none of its own."""

    def __init__(self, node, stack):
        self.socket = stack.enter_context(socket.create_connection(("127.0.0.1", node.port), PATIENCE_SECONDS))
        self.protocol = ClientProtocol(parse_uri(f"ws://127.0.0.1:{node.port}/link/native"), max_size=None)
        self.unfinished, self.messages = bytearray(), []
        request = self.protocol.connect()
        request.headers["Authorization"] = f"Bearer {token_of('native')}"
        self.protocol.send_request(request)
        self.read()
        offer = {"handlers": {"work": ["pool"]}, "pools": {"pool": ORDERS}}
        self.send(wire.Hello(version=wire.VERSION, name="slow", process=str(node.port), **offer))

    def send(self, message):
        self.protocol.send_binary(wire.encode(message))

    def read(self, most=2**20):
        self.socket.sendall(b"".join(self.protocol.data_to_send()))
        data = self.socket.recv(most)
        assert data, "the node hung up"
        self.protocol.receive_data(data)
        for event in self.protocol.events_received():
            if isinstance(event, Frame) and event.opcode in DATA_OPCODES:
                self.unfinished += event.data
                if event.fin:
                    self.messages.append(wire.decode_from_server(self.unfinished))
                    self.unfinished = bytearray()

    def work(self):
        """Returns how many runs it was given."""
        while not self.unfinished and len(self.messages) < 2:
            self.read(8192)
        for _ in range((SILENT_SECONDS + 3) * 10):
            self.read(8192)
            time.sleep(0.1)
        self.send(wire.Report(number=1, clock=0))
        while not any(orders.acknowledged for orders in self.messages[1:]):
            self.read()
        return sum(len(orders.runs) for orders in self.messages[1:])


def test_an_executor_on_a_slow_link_stays_connected_while_it_reads(nodes, stack):
    wait_for(lambda: any(node.apps for node in nodes[0].client.nodes()))
    with ThreadPoolExecutor() as threads:
        given = [threads.submit(SlowExecutor(node, stack).work) for node in nodes]
        wait_for(lambda: online(nodes[0]) == 2)
        nodes[0].client.trigger("native", "large")
        assert sum(each.result() for each in given) == ORDERS
