"""Prometheus metrics. No label ever holds anything that a client chose."""

import logging
from collections import Counter as Tally
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from skimrank_engine import engine
from skimrank_engine.api.values import Result

from ..reranker import Reranker

_log = logging.getLogger("skimrank")


class Metrics(Collector):
    def __init__(self, reranker: Reranker) -> None:
        self._pending = reranker.pending
        self._engine = reranker.engine
        self.registry = registry = CollectorRegistry()

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(name, about, labels, "skimrank", registry=registry)

        self._requests = counter("requests", "Requests answered.", "route", "status")
        self._pairs = counter("pairs", "Query-document pairs scored, by what gave the logit.", "mode")
        about = "From a request's headers to its reply."
        self._request_seconds = Histogram(
            "request_seconds", about, ["route"], "skimrank", registry=registry, buckets=engine.SECONDS
        )
        ProcessCollector(registry=registry)
        registry.register(self)

    def count_reply(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._request_seconds.labels(route).observe(seconds)
        _log.debug("%s answered %d in %.1f ms", route, status, 1e3 * seconds)

    def count_pairs(self, results: Sequence[Result]) -> None:
        for mode, count in Tally(result.mode for result in results).items():
            self._pairs.labels(mode).inc(count)

    def collect(self) -> Iterator[Metric]:
        """What the engine counts for itself, read when Prometheus asks."""
        yield GaugeMetricFamily("skimrank_pending_requests", "Requests under way.", self._pending.count)
        activities = self._engine.activity()
        is_sharded = self._engine.facts.shards is not None
        families = _EngineFamilies(["shard"] if is_sharded else [])
        for shard, activity in enumerate(activities):
            if activity:
                families.add([str(shard)] if is_sharded else [], activity)
        yield from vars(families).values()
        if is_sharded:
            up = GaugeMetricFamily("skimrank_shard_up", "Whether a shard gave its metrics.", labels=["shard"])
            for shard, activity in enumerate(activities):
                up.add_metric([str(shard)], int(activity is not None))
            yield up


class _EngineFamilies:
    """Shards are not summed: each one's counts start again with its replica, which a sum would hide from `rate`."""

    def __init__(self, labels: list[str]) -> None:
        tier = [*labels, "tier"]
        stage = [*labels, "stage"]
        self.jobs = GaugeMetricFamily("skimrank_queued_jobs", "Jobs queued or on the device.", labels=labels)
        self.misses = CounterMetricFamily("skimrank_cache_misses", "Entries that no tier held.", labels=labels)
        self.hits = CounterMetricFamily("skimrank_cache_hits", "Entries found, by tier.", labels=tier)
        self.held = GaugeMetricFamily("skimrank_cache_bytes", "Held in memory, by tier.", labels=tier)
        self.waits = HistogramMetricFamily("skimrank_queue_seconds", "A job's wait for the device.", labels=stage)
        self.seconds = HistogramMetricFamily("skimrank_stage_seconds", "A batch's time on the device.", labels=stage)
        self.tokens = HistogramMetricFamily("skimrank_batch_tokens", "A batch's size.", labels=stage)
        self.stored = GaugeMetricFamily("skimrank_disk_bytes", "The store's, by kind.", labels=[*labels, "kind"])
        self.free = GaugeMetricFamily("skimrank_disk_free_bytes", "What the store may still take.", labels=labels)
        self.quota = GaugeMetricFamily("skimrank_disk_quota_bytes", "The quota for derived data.", labels=labels)

    def add(self, labels: list[str], activity: engine.Activity) -> None:
        self.jobs.add_metric(labels, activity.jobs)
        self.misses.add_metric(labels, activity.cache_misses)
        for tier, hits in activity.cache_hits.items():
            self.hits.add_metric([*labels, tier], hits)
        for tier, size in activity.cache_bytes.items():
            self.held.add_metric([*labels, tier], size)
        for stage, tally in activity.stages.items():
            _add_histogram(self.waits, [*labels, stage], tally.waits)
            _add_histogram(self.seconds, [*labels, stage], tally.seconds)
            _add_histogram(self.tokens, [*labels, stage], tally.tokens)
        if disk := activity.disk:
            self.stored.add_metric([*labels, "catalogue"], disk.catalogue_bytes)
            self.stored.add_metric([*labels, "indexed"], disk.indexed_bytes)
            self.stored.add_metric([*labels, "inline"], disk.inline_bytes)
            self.free.add_metric(labels, disk.free_bytes)
            if disk.quota_bytes is not None:
                self.quota.add_metric(labels, disk.quota_bytes)


def _add_histogram(family: HistogramMetricFamily, labels: list[str], histogram: engine.Histogram) -> None:
    bounds = [*(str(float(bound)) for bound in histogram.bounds), "+Inf"]
    family.add_metric(labels, list(zip(bounds, accumulate(histogram.counts), strict=True)), histogram.total)
