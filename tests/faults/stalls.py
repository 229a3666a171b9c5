"""Promise 11: while an app starts nothing, its leader's `/readyz`, `doctor` or an incident must say so."""

import threading
import time
from collections import Counter

from tickwheel.errors import Unavailable
from tickwheel.model.documents import Page
from tickwheel.model.findings import Finding

LOOKS = 20
"""A second or more apart. They are counted and not timed, so a slow machine has longer."""


class StallWatch:
    def __init__(self, rig):
        self.rig = rig
        self.looks = LOOKS
        self.stalls = []
        self.most_looks = 0
        """The nearest that an app has come to being reported."""
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def start(self):
        self._thread.start()

    def stop(self, seconds=90):
        self._stopping.set()
        self._thread.join(seconds)

    def _watch(self):
        seen, silent = 0, Counter()
        try:
            while not self._stopping.wait(1):
                fresh = self.rig.record.read().starts[seen:]
                seen += len(fresh)
                firing = {start.job for start in fresh}
                for app in self.rig.apps:
                    is_silent = f"{app}/quick" not in firing and self._claims_to_be_well(app)
                    silent[app] = silent[app] + 1 if is_silent else 0
                    self.most_looks = max(self.most_looks, silent[app])
                    if silent[app] == self.looks:
                        self.stalls.append(f"{app}, for {self.looks} looks until {time.strftime('%H:%M:%S')}")
        except Exception as error:
            self.rig.errors.append(repr(error))

    def _claims_to_be_well(self, app):
        """Incidents of single jobs and warnings do not count: after a few faults there always are some."""
        ready = {node.url: node.client for node in (*self.rig.nodes, self.rig.spare) if _is_ready(node)}
        if not ready:
            return False
        client = next(iter(ready.values()))
        try:
            if any(app in node.apps and node.address not in ready for node in client.nodes()):
                return False
            findings = client.items(Page[Finding], "/doctor")
            if any(each.level == "problem" and each.subject == f"app {app}" for each in findings):
                return False
            return all(incident.job is not None for incident in client.incidents(app, state="open"))
        except Unavailable:
            return False


def _is_ready(node):
    try:
        return node.process is not None and node.is_ready()
    except AssertionError:  # its process has ended
        return False
