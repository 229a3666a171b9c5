"""Making faults alone and in seeded random sequences."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.faults import faults
from tests.faults.record import wall_ms
from tests.faults.rig import Event
from tests.faults.task_load import LONG_LIST

TIMED = {faults.kill_leader: 8, faults.rolling_restart: 3, faults.connections_frozen_at_commit: 3}
"""With how often a whole campaign makes each."""
RARER = [
    faults.rolling_restart,
    faults.all_nodes_down,
    faults.node_added,
    faults.node_clock_off,
    faults.database_switched_over,
]
"""Starting nodes and databases is what takes a campaign's time and CPU."""
DISTANCES_MS = (20, 0, 5)
WHOLE = 100
"""A campaign of fewer faults times each kind once, and leaves out those that take three minutes."""


def _make(rig, fault, seed, *, undisturbed=False):
    began, distance_ms = wall_ms(), rig.distance_ms
    print(f"{time.strftime('%H:%M:%S')} {len(rig.events) + 1:3} {fault.__name__}", flush=True)
    outcome = fault(rig, random.Random(seed))
    if outcome is not False:
        details = {"began": began, "apps": []} | (outcome if isinstance(outcome, dict) else {})
        event = Event(fault.__name__, ended=wall_ms(), undisturbed=undisturbed, distance_ms=distance_ms, **details)
        rig.events.append(event)


def _recover(rig):
    rig.await_nodes()
    rig.await_firing()
    rig.end_some_long_runs()


def alone(rig, fault, *, timed=False):
    _make(rig, fault, rig.random.random(), undisturbed=timed and not rig.stragglers(rig.steady_jobs, 500, 25))
    _recover(rig)


def _draw(rig, kinds, length):
    drawn = rig.random.choices(kinds, [1 if each in RARER else 4 for each in kinds], k=length)
    return [(fault, rig.random.random()) for fault in drawn]


def together(rig, *tracks):
    """Each track's faults follow each other with no time to recover in between."""

    def follow(track):
        for fault, seed in track:
            _make(rig, fault, seed)

    with ThreadPoolExecutor(len(tracks)) as threads:
        list(threads.map(follow, tracks))
    _recover(rig)


def _sequences(rig, count, cuts):
    """Faults of the cluster while as many befall the executors, and links are cut for longer than any of them take."""
    enough = threading.Event()

    def cut_links(dice):
        for fault in cuts:
            _make(rig, fault, dice.random())
        while not enough.wait(15):
            _make(rig, faults.link_cut_briefly, dice.random())

    with ThreadPoolExecutor(1) as thread:
        cutting = thread.submit(cut_links, random.Random(rig.random.random()))
        try:
            for distance_ms in itertools.cycle(DISTANCES_MS):
                rig.move_database(distance_ms)
                length = rig.random.randint(2, 5)
                together(rig, _draw(rig, faults.OF_THE_CLUSTER, length), _draw(rig, faults.OF_EXECUTORS, length))
                if len(rig.events) >= count:
                    break
        finally:
            enough.set()
        cutting.result()


def campaign(rig, count):
    """The faults that are timed, every other fault alone, the outages, and sequences until there have been `count`."""
    is_whole = count >= WHOLE
    for fault, times in TIMED.items():  # first, because a killed XXL executor holds its jobs up for long
        for _ in range(times if is_whole else 1):
            alone(rig, fault, timed=True)
    alone(rig, faults.database_clock_a_month_ahead)
    rig.move_database(5)
    alone(rig, faults.kill_leader_in_a_long_fan_out)
    for fault in faults.OF_THE_CLUSTER + faults.OF_EXECUTORS:
        if fault not in TIMED:
            alone(rig, fault)
    together(rig, _draw(rig, [faults.database_down_briefly], 1), _draw(rig, [faults.link_cut_briefly], 1))
    if is_whole:
        need_no_database = [fault for fault in faults.OF_EXECUTORS if fault is not faults.callbacks_to_another_node]
        meanwhile = _draw(rig, [faults.link_cut_for_a_minute], 1) + _draw(rig, need_no_database, 3)
        together(rig, _draw(rig, [faults.database_down_for_3_minutes], 1), meanwhile)
        rig.users.fan_out("native1", LONG_LIST)  # it goes on into the first sequence
    _sequences(rig, count, [faults.link_cut_for_3_minutes] * is_whole + [faults.link_cut_for_a_minute])
