"""An XXL executor that writes down what it starts and ends, and which of its results were acknowledged.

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
from tests.faults.work import Work, as_message

PORT = int(os.environ["PORT"])
NODES = os.environ["TICKWHEEL_SERVER"].split(",")

lock = threading.Lock()
going = {}
"""For each run, its job and its work."""
results = {}
"""For each run that has ended, its callback and when that was."""
habits = {}
"""How it misbehaves at the moment: callbacks' `copies`, `delay` and `nodes`, or `cut` for no calls in or out."""


def end(run, outcome):
    _, work = going.pop(run)
    record.write("end", run, outcome)
    if outcome != "killed":
        code, message = 200 if outcome == "succeeded" else 500, as_message(work.result)
        results[run] = ({"logId": run, "logDateTim": 0, "handleCode": code, "handleMsg": message}, time.monotonic())


def end_what_is_done():
    for run, (_, work) in list(going.items()):
        if work.is_done():
            end(run, work.outcome)


def call(path, body):
    """Like a real executor, it goes through its list of nodes until one answers."""
    nodes = [] if habits.get("cut") else habits.get("nodes", NODES)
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
            end_what_is_done()
            old = time.monotonic() - habits.get("delay", 0)
            ripe = {run: callback for run, (callback, at) in results.items() if at <= old}
        body = list(ripe.values())
        if ripe and sum(call("/api/callback", body) for _ in range(habits.get("copies", 1))):
            record.write("acknowledged", *ripe)
            with lock:
                for run in ripe:
                    results.pop(run, None)


class Calls(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        global habits
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if habits.get("cut") and self.path != "/habits":
            self.close_connection = True
            return
        code = 200
        with lock:
            if self.path == "/run":
                run, params = body["logId"], body["executorParams"]
                record.write(
                    "start", run, body["logDateTime"], body["broadcastIndex"], body["broadcastTotal"], 1, params
                )
                going[run] = (body["jobId"], Work(run, params))
                end_what_is_done()
            elif self.path == "/idleBeat":
                end_what_is_done()
                code = 500 if any(job == body["jobId"] for job, _ in going.values()) else 200
            elif self.path == "/kill":
                for run in [run for run, (job, _) in going.items() if job == body["jobId"]]:
                    end(run, "killed")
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
