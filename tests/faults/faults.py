"""The faults. Each makes one thing go wrong and puts it right; it returns False if it found no chance to."""

import math
import os
import signal
import time
from contextlib import ExitStack, contextmanager, suppress

from tests.faults.clock import MONTH_MS, Mistake
from tests.faults.executors import is_native
from tests.faults.record import wall_ms
from tests.faults.task_load import LONG_LIST
from tests.support.clocks import skewed_clock
from tests.support.waiting import free_port, wait_for

WRITES_RUNS = rb"(INSERT INTO|UPDATE|STRAIGHT_JOIN) tw_runs"
RAISES_MARK = rb"(UPDATE|STRAIGHT_JOIN) tw_leaders"
POSTS_NOTE = rb"INSERT INTO tw_notes"


def _linger(dice, least, most):
    time.sleep(dice.uniform(least, most))


def _pick_a_moment(rig, dice):
    """Half the time just as a second's runs are being sent, which is the worst moment."""
    time.sleep((-rig.now() % 1000 + dice.uniform(0, 30)) / 1000 if dice.random() < 0.5 else dice.random())


def _a_leader(rig, dice):
    node, apps = rig.leader(dice.choice(rig.apps))
    _pick_a_moment(rig, dice)
    return node, apps


def _signal(processes, number):
    for process in processes:
        with suppress(ProcessLookupError):
            os.kill(process.pid, number)


@contextmanager
def _frozen(*processes):
    _signal(processes, signal.SIGSTOP)
    try:
        yield
    finally:
        _signal(processes, signal.SIGCONT)


def _restart_cleanly(rig, node, env=None):
    assert node.stop() == 0, node.log()[-3000:]
    usual, node.env = node.env, node.env | (env or {})
    rig.start_node(node)
    node.env = usual


# Nodes


def kill_leader(rig, dice):
    node, apps = _a_leader(rig, dice)
    at = wall_ms()
    node.kill()
    if len(rig.nodes) > 1:
        _linger(dice, 3.5, 4)  # so that the others take over, not its own next life
    rig.start_node(node)
    return {"began": at, "apps": apps}


def kill_leader_in_a_long_fan_out(rig, dice):
    """When the first items have started, and the last have no run yet."""
    app = dice.choice([app for app in rig.apps if is_native(app)])
    node, _ = rig.leader(app)
    seen = len(rig.record.read().starts)
    rig.users.fan_out(app, LONG_LIST)
    wait_for(lambda: any(start.total == LONG_LIST for start in rig.record.read().starts[seen:]), "an item", 180)
    node.kill()
    rig.start_node(node)


def rolling_restart(rig, dice):
    for node in rig.nodes:
        _restart_cleanly(rig, node)


def node_added(rig, dice):
    rig.start_node(rig.spare)
    _linger(dice, 2.5, 3.5)
    assert rig.spare.stop() == 0, rig.spare.log()[-3000:]


def all_nodes_down(rig, dice):
    _pick_a_moment(rig, dice)
    at = wall_ms()
    for node in rig.nodes:
        node.kill()
    _linger(dice, 5.5, 6.5)
    for node in rig.nodes:
        node.start(wait=False)
    rig.await_nodes()
    return {"began": at, "apps": rig.apps}


def freeze_leader(rig, dice):
    with _frozen(_a_leader(rig, dice)[0].process):
        _linger(dice, 3.2, 5.5)


def freeze_leader_in_transaction(rig, dice):
    node, _ = _a_leader(rig, dice)
    try:
        if not rig.proxies[node].on_statement(WRITES_RUNS, lambda: node.process.send_signal(signal.SIGSTOP)):
            return False
        time.sleep(3.2)
        rig.await_firing()  # it holds its apps' lock rows, which must stop nobody
        return None
    finally:
        node.process.send_signal(signal.SIGCONT)


def node_clock_off(rig, dice):
    seconds = rig.clock.steps[-1][1] // 1000 + dice.choice([-30, 30])
    _restart_cleanly(rig, dice.choice(rig.nodes), skewed_clock(seconds))
    time.sleep(3)  # until it is given apps; it keeps its clock until a later fault restarts it


# The database


def database_restarted(rig, dice):
    _pick_a_moment(rig, dice)
    dice.choice([rig.database.stop, rig.database.kill])()
    rig.database.start()


def _await_long_runs(rig):
    """An XXL app may have none, while a killed executor's run holds its job up."""
    give_up = time.monotonic() + 6
    while not all(map(rig.long_runs, rig.apps)) and time.monotonic() < give_up:
        time.sleep(0.3)


def _database_down(rig, dice, seconds):
    _await_long_runs(rig)
    for app in rig.apps:
        rig.users.one_off(app, 10)
    _pick_a_moment(rig, dice)
    began = wall_ms()
    rig.outages.append((began, math.inf))
    try:
        dice.choice([rig.database.stop, rig.database.kill])()
        time.sleep(seconds)
    finally:
        rig.outages[-1] = (began, wall_ms())
    rig.database.start()
    return {"began": began}


def database_down_briefly(rig, dice):
    """For less than any app's `lost_after`."""
    return _database_down(rig, dice, 25)


def database_down_for_3_minutes(rig, dice):
    return _database_down(rig, dice, 180)


def database_switched_over(rig, dice):
    """The old primary keeps its connections and stays up, read-only. Only new connections reach the new one."""
    if rig.pair is None:
        return False
    rig.pair.demote()
    _linger(dice, 0, 1)
    rig.pair.promote()
    for proxy in rig.proxies.values():
        proxy.target_port = rig.database.port
    rig.await_firing()
    rig.pair.stand_by()
    return None


def connections_frozen_at_commit(rig, dice):
    """All that a leader has open, with its apps' rows locked. New ones work."""
    node, apps = _a_leader(rig, dice)
    proxy = rig.proxies[node]
    if not proxy.freeze_at(WRITES_RUNS, at_commit=True):
        return False
    at = wall_ms()
    try:
        time.sleep(1)  # what is below the mark is still sent
        rig.await_firing()
    finally:
        proxy.heal(old_connections=dice.random() < 0.5)
    return {"began": at, "apps": apps}


def database_stalled(rig, dice):
    _pick_a_moment(rig, dice)
    with _frozen(*rig.database.processes()):
        _linger(dice, 1, 5)


def database_cut_off(rig, dice):
    proxy = rig.proxies[_a_leader(rig, dice)[0]]
    proxy.cut()
    _linger(dice, 0.5, 5)
    proxy.heal()


def database_cut_off_silently(rig, dice):
    proxy = rig.proxies[_a_leader(rig, dice)[0]]
    proxy.silence()
    _linger(dice, 4, 5.5)
    proxy.heal(old_connections=dice.random() < 0.5)


def commit_answer_lost(rig, dice):
    proxy = rig.proxies[_a_leader(rig, dice)[0]]
    return proxy.lose_commit_answer(dice.choice([WRITES_RUNS, RAISES_MARK, POSTS_NOTE]), silently=dice.random() < 0.3)


def database_clock_forward(rig, dice):
    _pick_a_moment(rig, dice)
    rig.step_clock(dice.randint(2, 20))
    time.sleep(1)


def database_clock_back(rig, dice):
    """Never behind this machine's: under libfaketime a signal handler sees that one, so timeouts would fire early."""
    seconds = dice.randint(2, 4)
    if rig.clock.steps[-1][1] < seconds * 1000:
        rig.step_clock(seconds)
        rig.await_firing()
    _pick_a_moment(rig, dice)
    rig.step_clock(-seconds)
    time.sleep(1)


def database_clock_a_month_ahead(rig, dice):
    """For 10 s, and then it is put right."""
    for app in rig.apps:
        rig.users.one_off(app, 14)
    _pick_a_moment(rig, dice)
    began = wall_ms()
    rig.set_clock_ahead(MONTH_MS)
    time.sleep(10)
    rig.set_clock_ahead(0)
    corrected = wall_ms()
    rig.await_firing()
    rig.clock.mistakes.append(Mistake(began, corrected, wall_ms()))


# Executors


@contextmanager
def _an_executor(rig, dice, *, xxl=False):
    """One that no other fault has."""
    fitting = [executor for executor in rig.executors if not (xxl and is_native(executor.app))]
    dice.shuffle(fitting)
    executor = wait_for(lambda: next((each for each in fitting if each.in_trouble.acquire(blocking=False)), None))
    try:
        yield executor
    finally:
        executor.in_trouble.release()


def _kill_executor(rig, dice, executor):
    _pick_a_moment(rig, dice)
    rig.killed_executors[executor.name] = wall_ms()
    executor.kill()


def executor_killed(rig, dice):
    """Another takes its place, as under an orchestrator."""
    with _an_executor(rig, dice) as executor:
        _kill_executor(rig, dice, executor)
        _linger(dice, 1, 2)
        executor.port = free_port()
        executor.start()


def executor_restarted(rig, dice):
    """On the same address."""
    with _an_executor(rig, dice) as executor:
        _kill_executor(rig, dice, executor)
        executor.start()


def executor_frozen(rig, dice):
    _pick_a_moment(rig, dice)
    with _an_executor(rig, dice) as executor, _frozen(executor.process):
        _linger(dice, 1, 9)


@contextmanager
def link_cut(rig, executor, *, silently=False):
    began = wall_ms()
    for link in executor.links:
        link.silence() if silently else link.cut()
    if not executor.links:
        wait_for(lambda: executor.set_habits(cut=True))
    try:
        yield
    finally:
        rig.cuts.append((executor.name, began, wall_ms()))
        for link in executor.links:
            link.heal(old_connections=False)
        if not executor.links:
            wait_for(executor.set_habits)


def _cut_links(rig, dice, apps, seconds):
    """In each app, of an executor that has a long run."""
    _await_long_runs(rig)
    with ExitStack() as claims:
        chosen = []
        for app in (app for app in rig.apps if app in apps):
            busy = {start.executor for start in rig.long_runs(app)}
            chosen.append(max((each for each in rig.executors if each.app == app), key=lambda each: each.name in busy))
            claims.enter_context(chosen[-1].in_trouble)
        with ExitStack() as cuts:
            for executor in chosen:
                cuts.enter_context(link_cut(rig, executor, silently=dice.random() < 0.5))
            time.sleep(seconds)
        for executor in chosen:
            if executor.links and not (rig.outages and rig.outages[-1][1] == math.inf):
                _await_end_of_overlap(rig, executor.app)


def _await_end_of_overlap(rig, app):
    """A native executor that is back must be told to stop a run whose job has gone on without it."""

    def has_ended():
        jobs = [start.job for start in rig.long_runs(app)]
        return len(jobs) == len(set(jobs)) or time.sleep(0.5)

    try:
        wait_for(has_ended, f"a run of {app} to be stopped after its executor came back", seconds=90)
    except AssertionError as error:
        rig.errors.append(str(error))


def link_cut_briefly(rig, dice):
    """For less than any app's `lost_after`."""
    _cut_links(rig, dice, dice.sample(rig.apps, 2), dice.uniform(16, 25))


def link_cut_for_a_minute(rig, dice):
    """That is longer than one native app's `lost_after`, and shorter than the other's."""
    _cut_links(rig, dice, ["native0", "native1", "xxl1"], 60)


def link_cut_for_3_minutes(rig, dice):
    _cut_links(rig, dice, ["native0", "xxl0"], 180)


def _misbehave(executor, seconds, **habits):
    wait_for(lambda: executor.set_habits(**habits))
    time.sleep(seconds)
    wait_for(executor.set_habits)


def callbacks_duplicated(rig, dice):
    with _an_executor(rig, dice, xxl=True) as executor:
        _misbehave(executor, 2, copies=3)


def callbacks_late(rig, dice):
    with _an_executor(rig, dice, xxl=True) as executor:
        _misbehave(executor, dice.uniform(2, 6), delay=60)


def callbacks_to_another_node(rig, dice):
    with _an_executor(rig, dice, xxl=True) as executor:
        leader, _ = rig.leader(executor.app)
        _misbehave(executor, 2, nodes=[node.url for node in rig.nodes if node is not leader])


OF_THE_CLUSTER = [
    kill_leader,
    rolling_restart,
    node_added,
    all_nodes_down,
    freeze_leader,
    freeze_leader_in_transaction,
    node_clock_off,
    database_restarted,
    database_switched_over,
    connections_frozen_at_commit,
    database_stalled,
    database_cut_off,
    database_cut_off_silently,
    commit_answer_lost,
    database_clock_forward,
    database_clock_back,
]
OF_EXECUTORS = [
    callbacks_duplicated,
    callbacks_late,
    callbacks_to_another_node,
    executor_frozen,
    executor_restarted,
    executor_killed,
]
LONG = [
    database_clock_a_month_ahead,
    database_down_briefly,
    database_down_for_3_minutes,
    link_cut_briefly,
    link_cut_for_a_minute,
    link_cut_for_3_minutes,
]
"""These are not drawn at random: a campaign gives each its place."""
BY_NAME = {fault.__name__: fault for fault in OF_THE_CLUSTER + OF_EXECUTORS + LONG + [kill_leader_in_a_long_fan_out]}
