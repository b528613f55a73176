"""The window's view of a file: the daemon's worker and view encoder, with no log, thread or real clock."""

from collections.abc import Callable, Iterable

from edge_sc.audio.messages import SourceMessage
from edge_sc.daemon.clock import Clock, UtcConverter
from edge_sc.daemon.event_bus import EventBus
from edge_sc.daemon.outputs.view_messages import ViewUpdate
from edge_sc.daemon.outputs.view_publisher import ViewPublisher
from edge_sc.daemon.source_worker import SourceWorker
from edge_sc.daemon.status import Status
from edge_sc.dsp.spectrogram import Resolution
from edge_sc.engine.model import Model
from edge_sc.scenelog.records import Run, get_model_metadata
from edge_sc.stream.detector_selection import DetectorSelection


class _ZeroClock(Clock):
    """Makes all times relative to the start of the file."""

    def get_time_s(self) -> float:
        return 0.0

    def measure_utc_offset_us(self) -> int:
        return 0


def publish_file_view(
    model: Model,
    name: str,
    messages: Iterable[SourceMessage],
    resolution: Resolution,
    detections: DetectorSelection,
    handler: Callable[[ViewUpdate], object],
) -> None:
    """Calls `handler` on the calling thread, and returns when `messages` ends."""
    clock = _ZeroClock()
    event_bus = EventBus()
    status = Status("", [Run("", name, *get_model_metadata(model))], UtcConverter(clock))
    source = status.sources[name]
    publisher = ViewPublisher(status, source, model.config, clock, event_bus)
    worker = SourceWorker(
        model,
        source,
        clock,
        status.utc,
        event_bus,
        publisher.publish_batch,
        [publisher.create_encoder],
        detections=detections,
    )
    with publisher.subscribe(resolution, handler):
        worker.process_messages(messages)
