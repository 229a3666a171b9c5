"""An XXL executor that writes down what it starts, and which of its results were acknowledged.

Like the real ones it starts whatever it is sent, however often, and keeps results until a node takes them.
"""

import http.client
import json
import os
import random
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.faults import record

PORT = int(os.environ["PORT"])
NODES = os.environ["TICKWHEEL_SERVER"].split(",")

lock = threading.Lock()
held = {}
"""For each run, its job and when it ends."""
habits = {}
"""How callbacks misbehave at the moment: `copies`, `delay` and `nodes`."""


def call(path, body):
    """Like a real executor, it goes through its list of nodes until one answers."""
    nodes = habits.get("nodes", NODES)
    return any(call_node(node, path, body) for node in random.sample(nodes, len(nodes)))


def call_node(node, path, body):
    connection = http.client.HTTPConnection(urlsplit(node).netloc, timeout=3)
    try:
        connection.request("POST", path, json.dumps(body), {"XXL-JOB-ACCESS-TOKEN": os.environ["TICKWHEEL_TOKEN"]})
        return json.load(connection.getresponse())["code"] == 200
    except (OSError, ValueError, http.client.HTTPException):
        return False
    finally:
        connection.close()


def keep_registered():
    me = {"registryGroup": "EXECUTOR", "registryKey": os.environ["APP"], "registryValue": f"http://127.0.0.1:{PORT}/"}
    while True:
        time.sleep(20 if call("/api/registry", me) else 0.3)


def keep_calling_back():
    while True:
        time.sleep(0.4)
        with lock:
            runs = [run for run, (_, ends) in held.items() if ends + habits.get("delay", 0) <= time.monotonic()]
        results = [{"logId": run, "logDateTim": 0, "handleCode": 200} for run in runs]
        if runs and sum(call("/api/callback", results) for _ in range(habits.get("copies", 1))):
            record.write("acknowledged", *runs)
            with lock:
                for run in runs:
                    held.pop(run, None)


class Calls(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        global habits
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        code, now = 200, time.monotonic()
        with lock:
            if self.path == "/run":
                run, params = body["logId"], body["executorParams"]
                record.write(
                    "start", run, body["logDateTime"], body["broadcastIndex"], body["broadcastTotal"], 1, params
                )
                held[run] = (body["jobId"], now + record.work_seconds(params))
            elif self.path == "/idleBeat":
                code = 500 if any(job == body["jobId"] and ends > now for job, ends in held.values()) else 200
            elif self.path == "/kill":
                for run in [run for run, (job, _) in held.items() if job == body["jobId"]]:
                    del held[run]
            elif self.path == "/habits":
                habits = body
        answer = json.dumps({"code": code}).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(answer), answer))


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 256
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Calls)
    for chore in (keep_registered, keep_calling_back):
        threading.Thread(target=chore, daemon=True).start()
    server.serve_forever()
