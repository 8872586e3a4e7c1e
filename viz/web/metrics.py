"""The sink behind /metrics: a run's totals in Prometheus's text format."""

from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from charmlike.viz.digest import Digest


class Totals(Collector):
    def __init__(self, digest: Digest) -> None:
        self._digest = digest

    def collect(self) -> Iterator[Metric]:
        job, summary, totals = self._digest.job, self._digest.summary(), self._digest.totals()
        pes = [job.label(row).split()[1] for row in range(job.rows)]
        seconds = {
            (pe, name): value * len(job.pes_of(row))
            for row, pe in enumerate(pes)
            for name, value in summary["per_pe"][row].items()
        }
        messages, nbytes = totals.traffic.sum(axis=(1, 2)).tolist()
        yield _family("seconds_total", "Time of each PE in each activity", "pe activity", seconds)
        yield _family("calls_total", "Calls of each method", "method", {(m.name,): m.calls for m in totals.methods})
        yield _family("messages_total", "Messages sent", "", {(): messages})
        yield _family("message_bytes_total", "Bytes sent", "", {(): nbytes})
        yield _family("utilization", "Recent share of time in methods", "", {(): summary["recent"]["utilization"]})
        for name, about, key in (
            ("queued_messages", "Messages sent to a PE and not yet taken up", "queued"),
            ("memory_bytes", "Resident memory", "memory"),
        ):
            yield _family(name, about, "pe", {(pe,): value for pe, value in zip(pes, summary[key], strict=True)})
        phases = {(name,): phase["seconds"] for name, phase in summary["phases"].items()}
        yield _family("phase_seconds_total", "Time of all PEs inside each phase", "phase", phases)
        counters = {(name,): float("nan") if value is None else value for name, value in summary["counters"].items()}
        yield _family("user_counter", "The last value of each of the program's counters", "name", counters)


def _family(name: str, about: str, labels: str, values: dict[Any, Any]) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"charmlike_{name}", about, labels=labels.split())
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def exposition(digest: Digest) -> bytes:
    registry = CollectorRegistry()
    registry.register(Totals(digest))
    return generate_latest(registry)
