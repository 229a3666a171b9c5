"""The faults. Each makes one thing go wrong and puts it right; it returns False if it found no chance to."""

import os
import signal
import time
from contextlib import contextmanager, suppress

from tests.faults.executors import is_native
from tests.faults.record import wall_ms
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


def _restart_cleanly(node, env=None):
    assert node.stop() == 0, node.log()[-3000:]
    usual, node.env = node.env, node.env | (env or {})
    node.start()
    node.env = usual


# Nodes


def kill_leader(rig, dice):
    node, apps = _a_leader(rig, dice)
    at = wall_ms()
    node.kill()
    if len(rig.nodes) > 1:
        _linger(dice, 3.5, 4)  # so that the others take over, not its own next life
    node.start()
    return {"began": at, "apps": apps}


def rolling_restart(rig, dice):
    for node in rig.nodes:
        _restart_cleanly(node)


def node_added(rig, dice):
    rig.spare.start()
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
    _restart_cleanly(dice.choice(rig.nodes), skewed_clock(seconds))
    time.sleep(3)  # until it is given apps; it keeps its clock until a later fault restarts it


# The database


def database_restarted(rig, dice):
    _pick_a_moment(rig, dice)
    dice.choice([rig.database.stop, rig.database.kill])()
    rig.database.start()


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
    _pick_a_moment(rig, dice)
    rig.step_clock(-dice.randint(2, 4))
    time.sleep(1)


# Executors


def _kill_executor(rig, dice, executor):
    _pick_a_moment(rig, dice)
    rig.killed_executors.add(executor.name)
    executor.kill()


def executor_killed(rig, dice):
    """Another takes its place, as under an orchestrator."""
    executor = dice.choice(rig.executors)
    _kill_executor(rig, dice, executor)
    _linger(dice, 1, 2)
    executor.port = free_port()
    executor.start()


def executor_restarted(rig, dice):
    """On the same address."""
    executor = dice.choice(rig.executors)
    _kill_executor(rig, dice, executor)
    executor.start()


def executor_frozen(rig, dice):
    _pick_a_moment(rig, dice)
    with _frozen(dice.choice(rig.executors).process):
        _linger(dice, 1, 9)


def _an_xxl_executor(rig, dice):
    return dice.choice([executor for executor in rig.executors if not is_native(executor.app)])


def _misbehave(executor, seconds, **habits):
    wait_for(lambda: executor.set_habits(**habits))
    time.sleep(seconds)
    wait_for(executor.set_habits)


def callbacks_duplicated(rig, dice):
    _misbehave(_an_xxl_executor(rig, dice), 2, copies=3)


def callbacks_late(rig, dice):
    _misbehave(_an_xxl_executor(rig, dice), dice.uniform(2, 6), delay=60)


def callbacks_to_another_node(rig, dice):
    executor = _an_xxl_executor(rig, dice)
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
BY_NAME = {fault.__name__: fault for fault in OF_THE_CLUSTER + OF_EXECUTORS}
