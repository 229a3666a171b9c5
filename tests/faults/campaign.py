"""Making faults alone and in seeded random sequences."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from tests.faults import faults
from tests.faults.record import wall_ms
from tests.faults.rig import Event

TIMED = [faults.kill_leader] * 8 + [faults.rolling_restart] * 3
RARER = [faults.rolling_restart, faults.all_nodes_down, faults.node_added, faults.node_clock_off]
"""Starting nodes is what takes a campaign's time and CPU."""


def _make(rig, fault, seed, *, undisturbed=False):
    began = wall_ms()
    print(f"{time.strftime('%H:%M:%S')} {len(rig.events) + 1:3} {fault.__name__}", flush=True)
    outcome = fault(rig, random.Random(seed))
    if outcome is not False:
        details = {"began": began, "apps": []} | (outcome if isinstance(outcome, dict) else {})
        rig.events.append(Event(fault.__name__, ended=wall_ms(), undisturbed=undisturbed, **details))


def alone(rig, fault, *, timed=False):
    _make(rig, fault, rig.random.random(), undisturbed=timed and not rig.stragglers(rig.steady_jobs, 500, 25))
    rig.await_nodes()
    rig.await_firing()


def sequence(rig, length):
    """Faults of the cluster with no time to recover in between, while as many befall the executors."""

    def track(drawn):
        for fault, seed in drawn:
            _make(rig, fault, seed)

    tracks = [
        [
            (fault, rig.random.random())
            for fault in rig.random.choices(kinds, [1 if each in RARER else 4 for each in kinds], k=length)
        ]
        for kinds in (faults.OF_THE_CLUSTER, faults.OF_EXECUTORS)
    ]
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(track, tracks))
    rig.await_nodes()
    rig.await_firing()


def campaign(rig, count):
    """The faults that are timed, then every fault alone, then sequences until there have been `count`."""
    for fault in TIMED:  # first, because a killed XXL executor holds its jobs up for longer than they take
        alone(rig, fault, timed=True)
    for fault in faults.BY_NAME.values():
        alone(rig, fault)
    while len(rig.events) < count:
        sequence(rig, rig.random.randint(2, 5))
