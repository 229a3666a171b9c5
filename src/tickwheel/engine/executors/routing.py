"""Which executor gets a run. `failover` and `busyover` ask the executors first, and are in `app/placing.py`."""

import random
from bisect import bisect_left
from collections.abc import Callable
from hashlib import md5

from tickwheel.engine.executors.base import Executor
from tickwheel.engine.executors.registry import ExecutorRegistry
from tickwheel.engine.state import Job
from tickwheel.model.jobs import Route

POINTS_PER_EXECUTOR = 100
ASKED_FOR_ROOM = 16


def choose(registry: ExecutorRegistry, job: Job, among: list[Executor], shard: int) -> Executor:
    return among[0] if len(among) == 1 else _ROUTES[job.plan.spec.route](registry, job, among, shard)


def with_room(registry: ExecutorRegistry, job: Job, among: list[Executor], shard: int) -> Executor | None:
    """Of a large fleet only a sample is asked, as all may be full. The watchdog finds the room that this overlooks."""
    asked = among if len(among) <= ASKED_FOR_ROOM else random.sample(among, ASKED_FOR_ROOM)
    roomy = [executor for executor in asked if not executor.is_full(job.plan.handler)]
    return choose(registry, job, roomy, shard) if roomy else None


def _round_robin(registry: ExecutorRegistry, job: Job, among: list[Executor], shard: int) -> Executor:
    memory = registry.route_memory
    turn = memory.get(job.id)
    turn = memory[job.id] = turn + 1 if isinstance(turn, int) else job.id
    return among[turn % len(among)]


def _scores(registry: ExecutorRegistry, job: Job, among: list[Executor]) -> dict[str, int]:
    """The job's score for each executor. A newcomer starts level with the lowest, or it would get every run."""
    known = registry.route_memory.get(job.id)
    known = known if isinstance(known, dict) else {}
    lowest = min((known[executor.name] for executor in among if executor.name in known), default=0)
    scores = {name: score for name, score in known.items() if name in registry.by_name}
    for executor in among:
        scores.setdefault(executor.name, lowest)
    registry.route_memory[job.id] = scores
    return scores


def _lowest(job: Job, among: list[Executor], scores: dict[str, int]) -> Executor:
    start = job.id % len(among)  # so that ties do not send every job to the same one
    return min(among[start:] + among[:start], key=lambda executor: scores[executor.name])


def _least_frequently_used(registry: ExecutorRegistry, job: Job, among: list[Executor], shard: int) -> Executor:
    scores = _scores(registry, job, among)
    executor = _lowest(job, among, scores)
    scores[executor.name] += 1
    return executor


def _least_recently_used(registry: ExecutorRegistry, job: Job, among: list[Executor], shard: int) -> Executor:
    scores = _scores(registry, job, among)
    executor = _lowest(job, among, scores)
    scores[executor.name] = max(scores.values()) + 1
    return executor


def _point(text: str) -> int:
    return int.from_bytes(md5(text.encode(), usedforsecurity=False).digest()[:4], "little")


def _consistent_hash(registry: ExecutorRegistry, job: Job, among: list[Executor], shard: int) -> Executor:
    """Picks what XXL-JOB picks for the same job id and addresses. Further shards take the next executors in order."""
    ring = registry.rings.get(job.plan.handler)
    if ring is None:
        owners = {_point(f"SHARD-{each.name}-NODE-{i}"): each for each in among for i in range(POINTS_PER_EXECUTOR)}
        ring = registry.rings[job.plan.handler] = sorted(owners), [owners[point] for point in sorted(owners)]
    points, owner_of = ring
    executor = owner_of[bisect_left(points, _point(str(job.id))) % len(points)]
    return among[(among.index(executor) + shard) % len(among)] if shard else executor


_ROUTES: dict[Route, Callable[[ExecutorRegistry, Job, list[Executor], int], Executor]] = {
    Route.FIRST: lambda registry, job, among, shard: among[0],
    Route.LAST: lambda registry, job, among, shard: among[-1],
    Route.ROUND_ROBIN: _round_robin,
    Route.RANDOM: lambda registry, job, among, shard: random.choice(among),
    Route.CONSISTENT_HASH: _consistent_hash,
    Route.LEAST_FREQUENTLY_USED: _least_frequently_used,
    Route.LEAST_RECENTLY_USED: _least_recently_used,
    Route.BROADCAST: lambda registry, job, among, shard: among[shard % len(among)],
}
