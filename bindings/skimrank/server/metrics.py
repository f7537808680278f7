"""Prometheus metrics. No label ever holds anything that a client chose."""

from collections import Counter as Tally
from collections.abc import Iterator, Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from skimrank_engine.runtime.scheduler import BatchRecord
from skimrank_engine.scoring.results import Result

from ..reranker import Reranker

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_TOKENS = tuple(4**power for power in range(2, 9))


class Metrics(Collector):
    def __init__(self, reranker: Reranker) -> None:
        self._pending, self._engine = reranker.pending, reranker.engine
        self.registry = registry = CollectorRegistry()

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(name, about, labels, "skimrank", registry=registry)

        def histogram(name: str, about: str, label: str, buckets: Sequence[float] = _SECONDS) -> Histogram:
            return Histogram(name, about, [label], "skimrank", registry=registry, buckets=buckets)

        self._requests = counter("requests", "Requests answered.", "route", "status")
        self._pairs = counter("pairs", "Query-document pairs scored, by what gave the logit.", "mode")
        self._request_seconds = histogram("request_seconds", "From a request's headers to its reply.", "route")
        self._queue_seconds = histogram("queue_seconds", "A job's wait for the device.", "stage")
        self._stage_seconds = histogram("stage_seconds", "A batch's time with the device's worker.", "stage")
        self._batch_tokens = histogram("batch_tokens", "A batch's size.", "stage", _TOKENS)
        ProcessCollector(registry=registry)
        registry.register(self)
        self._engine.scheduler.on_batch = self._count_batch

    def count_reply(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._request_seconds.labels(route).observe(seconds)

    def count_pairs(self, results: Sequence[Result]) -> None:
        for mode, count in Tally(result.mode for result in results).items():
            self._pairs.labels(mode).inc(count)

    def collect(self) -> Iterator[Metric]:
        """What the engine counts for itself, read when Prometheus asks."""
        tiers = self._engine.tiers
        yield GaugeMetricFamily("skimrank_pending_requests", "Requests under way.", self._pending.count)
        yield GaugeMetricFamily("skimrank_queued_jobs", "Jobs queued or on the device.", self._engine.scheduler.jobs)
        yield CounterMetricFamily("skimrank_cache_misses", "Entries that no tier held.", tiers.hits["miss"])
        hits = CounterMetricFamily("skimrank_cache_hits", "Entries found, by tier.", labels=["tier"])
        for tier in ("gpu", "host", "disk"):
            hits.add_metric([tier], tiers.hits[tier])
        yield hits
        used = GaugeMetricFamily("skimrank_cache_bytes", "Held in memory, by tier.", labels=["tier"])
        used.add_metric(["gpu"], tiers.gpu.used)
        used.add_metric(["host"], tiers.host.used)
        yield used

    def _count_batch(self, batch: BatchRecord) -> None:
        self._stage_seconds.labels(batch.stage).observe(batch.seconds)
        self._batch_tokens.labels(batch.stage).observe(batch.tokens)
        for seconds in batch.waits:
            self._queue_seconds.labels(batch.stage).observe(seconds)
