"""The daemon's status as Prometheus metrics."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edge_sc.daemon.status import Status
from edge_sc.scenelog.database import escape_surrogates

# Name: help text, and the labels that follow `box`.
_GAUGES = {
    "info": ("The model and its back end.", ["source", "model", "backend", "precision"]),
    "listening": ("Whether usable audio is arriving.", ["source"]),
    "label_confidence": ("The confidence of the current label.", ["source", "label"]),
    "laeq_decibels": ("The A-weighted level of the last second.", ["source", "unit"]),
    "log_writable": ("Whether the last write to the scene log succeeded.", []),
    "broker_connected": ("Whether the MQTT broker is connected.", []),
}
_COUNTERS = {
    "audio_seconds": ("Audio received.", ["source"]),
    "segment_seconds": ("The duration of closed segments, gaps included.", ["source", "label", "cause"]),
    "outages": ("How often the source was lost.", ["source"]),
    "clips": ("Clips by outcome: saved, or the reason that one was withheld.", ["source", "outcome"]),
    "alert_deliveries": ("Alert messages delivered.", ["sink"]),
    "alert_failures": ("Failed attempts to deliver an alert message.", ["sink"]),
    "second_stage_runs": ("How often the cascade ran its second network.", ["source"]),
}


class _StatusCollector(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def _generate_samples(self) -> Iterator[tuple[str, object, list[object]]]:
        """Yields a metric's name, its value (None if there is none now) and its label values."""
        status = self._status
        yield "log_writable", status.log_error is None, []
        yield "broker_connected", status.is_broker_connected, []
        for name, sink in status.alert_sinks.items():
            yield "alert_deliveries", sink.delivered_count, [name]
            yield "alert_failures", sink.failure_count, [name]
        for (name, outcome), clip_count in list(status.get_clip_counts().items()):
            yield "clips", clip_count, [name, outcome]
        for name, source in status.sources.items():
            state = status.get_source_state(source)
            yield "info", 1, [name, source.run.model, source.run.backend, source.run.precision]
            yield "listening", source.is_listening, [name]
            yield "label_confidence", state["confidence"], [name, state["label"]]
            yield "laeq_decibels", state["laeq_db"], [name, state["level_unit"]]
            yield "audio_seconds", source.audio_duration_s, [name]
            yield "outages", source.outage_count, [name]
            yield "second_stage_runs", source.second_stage_run_count, [name]
            for (label, cause), duration_s in list(source.label_duration_s.items()):  # a copy: the worker adds keys
                yield "segment_seconds", duration_s, [name, label, cause]

    def collect(self) -> Iterator[Metric]:
        families = {
            name: family_type(f"edge_sc_{name}", help_text, labels=["box", *label_names])
            for family_type, definitions in ((GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS))
            for name, (help_text, label_names) in definitions.items()
        }
        for name, value, label_values in self._generate_samples():
            if isinstance(value, int | float):
                labels = [escape_surrogates(str(label)) for label in (self._status.box, *label_values)]
                families[name].add_metric(labels, value)
        yield from families.values()


def create_registry(status: Status) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_StatusCollector(status))
    ProcessCollector(registry=registry)
    return registry
