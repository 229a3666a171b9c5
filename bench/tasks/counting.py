"""Which of the tasks that were asked for ran, and the percentiles of a list of times."""

import math
from collections import Counter
from collections.abc import Iterable

from bench.accounting import Arrival

Row = dict[str, object]
FAULTS = ("lost", "doubled", "stray", "unstored")


def faults(asked: Iterable[range], arrivals: Iterable[Arrival], stored: int) -> dict[str, int]:
    """A stray task is one that nobody asked for. An unstored one ran, but its success is not in the database."""
    runs = Counter(arrival.key for arrival in arrivals)
    counts = Counter(runs.pop(key, 0) for keys in asked for key in keys)
    ran = counts.total() - counts[0]
    return {
        "lost": counts[0],
        "doubled": sum((times - 1) * keys for times, keys in counts.items() if times),
        "stray": runs.total(),
        "unstored": max(ran - stored, 0),
    }


def percentiles(name: str, times_ms: Iterable[float]) -> Row:
    ordered = sorted(times_ms)
    shares = {"p50": 0.5, "p99": 0.99, "max": 1}
    return {
        f"{name}_{label}_ms": ordered[math.ceil(share * len(ordered)) - 1] if ordered else None
        for label, share in shares.items()
    }
