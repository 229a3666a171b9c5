"""This node's figures for Prometheus. There is no label for each job, since there may be a million."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, SummaryMetricFamily
from prometheus_client.registry import Collector

from tickwheel.engine.core import Engine
from tickwheel.engine.stats import LATENESS_BUCKETS_MS


class EngineCollector(Collector):
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def collect(self) -> Iterator[Metric]:
        stats = self.engine.stats
        bounds = [*(str(ms / 1000) for ms in LATENESS_BUCKETS_MS), "+Inf"]
        yield HistogramMetricFamily(
            "tickwheel_lateness_seconds",
            "From when a run was free to start until it started.",
            buckets=list(zip(bounds, accumulate(stats.lateness), strict=True)),
            sum_value=stats.lateness_sum_ms / 1000,
        )
        ended = CounterMetricFamily("tickwheel_runs", "Runs that have ended.", labels=["app", "state"])
        for labels, count in stats.ended.items():
            ended.add_metric(labels, count)
        yield ended
        runs = GaugeMetricFamily("tickwheel_open_runs", "Runs that are planned, waiting or running.", labels=["app"])
        executors = GaugeMetricFamily("tickwheel_executors", "Executors that can be sent runs.", labels=["app"])
        for app in self.engine.apps.values():
            runs.add_metric([app.name], len(app.runs))
            executors.add_metric([app.name], sum(peer.usable for peer in app.peers.values()))
        yield runs
        yield executors
        yield SummaryMetricFamily(
            "tickwheel_commit_seconds", "The engine's group commits.", stats.commits, stats.commit_seconds
        )


def registry_for(engine: Engine) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(EngineCollector(engine))
    ProcessCollector(registry=registry)
    return registry
