"""Assembles the daemon: a worker for each source, the log writer, and the outputs that are switched on."""

import logging
import tempfile
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from edge_sc.audio.sources import Source
from edge_sc.daemon.alerts.compilation import compile_rules
from edge_sc.daemon.alerts.output import AlertOutput
from edge_sc.daemon.clock import Clock, UtcConverter
from edge_sc.daemon.detected_labels import create_detector_selection, map_sensor_labels, resolve_labels
from edge_sc.daemon.event_bus import EventBus
from edge_sc.daemon.events import DetectionEnded, SegmentClosed
from edge_sc.daemon.identity import get_box_name
from edge_sc.daemon.log_files import lock_log
from edge_sc.daemon.log_writer_thread import LogWriterOptions, LogWriterThread
from edge_sc.daemon.output_selection import NO_OUTPUTS, Output
from edge_sc.daemon.outputs.console import PrintRow, print_rows, queue_log_messages
from edge_sc.daemon.outputs.delivery import DeliveryThread, run_deliveries
from edge_sc.daemon.outputs.detection_messages import DetectionMessages
from edge_sc.daemon.outputs.mqtt_topics import MQTT_SINK_NAME
from edge_sc.daemon.outputs.view_publisher import ViewPublisher
from edge_sc.daemon.source_worker import ResultHandlerFactory, SourceWorker
from edge_sc.daemon.status import Status
from edge_sc.daemon.supervisor import SourceTask, Supervisor
from edge_sc.daemon.watchdog import Watchdog
from edge_sc.engine.model import Model
from edge_sc.errors import UserError
from edge_sc.labels import GAP, UNKNOWN
from edge_sc.scenelog.records import Run, WriteBatch, get_model_metadata
from edge_sc.settings import Settings
from edge_sc.stream.detector_selection import DetectorSelection, select_detectors
from edge_sc.stream.level_tracker import LevelOptions
from edge_sc.stream.pipeline import PipelineOptions

if TYPE_CHECKING:
    from edge_sc.daemon.outputs.clips import ClipOutput

logger = logging.getLogger(__name__)


class Daemon:
    def __init__(
        self,
        settings: Settings,
        model: Model,
        sources: Sequence[Source],
        live_outputs: frozenset[Output] = NO_OUTPUTS,
        non_live_outputs: frozenset[Output] = NO_OUTPUTS,
        *,
        clock: Clock | None = None,
        stop_event: threading.Event | None = None,
        log_writer_options: LogWriterOptions | None = None,
    ) -> None:
        """A source feeds an output only if `settings` configures it and the source's allow-list contains it."""
        name, count = Counter(source.name for source in sources).most_common(1)[0]
        if count > 1:
            raise UserError(f"the source {name!r} is given twice; give each its own `name`")
        self._settings = settings
        self._model = model
        self._sources = sources
        self._clock = clock or Clock()
        self._log_writer_options = log_writer_options
        non_live_outputs -= {Output.ALERTS}
        self._source_names = {
            output: [source.name for source in sources if output in (live_outputs if source.live else non_live_outputs)]
            for output in _get_configured_outputs(settings)
        }
        names = [source.name for source in sources]
        self._alert_rules = compile_rules(settings, model.config, names) if Output.ALERTS in live_outputs else []
        self._detections = self._select_detections()
        self._watchdog = Watchdog()
        self._alert_output: AlertOutput | None = None
        self._clip_output: ClipOutput | None = None
        self.stop_event = stop_event or threading.Event()
        self.event_bus = EventBus()

        box = get_box_name(settings.box)
        runs = [Run(box, source.name, *get_model_metadata(model), live=source.live) for source in sources]
        self.status = Status(box, runs, UtcConverter(self._clock))
        self.view_publishers = {
            name: ViewPublisher(self.status, source_status, model.config, self._clock, self.event_bus)
            for name, source_status in self.status.sources.items()
        }

    def run(self, print_row: PrintRow | None = None, prints_detections: bool = False) -> bool:
        """Returns whether no source failed. `print_row` gets each closed segment or detection on its own thread."""
        if self._get_source_names(Output.ALERTS):
            self._alert_output = AlertOutput(self._alert_rules, self.status, self._clock, self._settings.site.zone)
        with ExitStack() as stack:
            if self._get_source_names(Output.LOG):
                stack.enter_context(lock_log(self._settings.db))
            self._open_clip_output(stack)
            writers_by_source = self._open_log_writers(stack)
            log_writers = list(dict.fromkeys(writers_by_source.values()))
            for writer in log_writers:
                stack.callback(writer.flush_buffer)  # commits the acknowledgements and clips of the shutdown
            if self._clip_output:
                stack.callback(self._clip_output.close)  # the outcomes of the last clips must reach the log writers
            stack.enter_context(queue_log_messages(logging.getLogger("edge_sc")))
            if print_row:
                is_lossless = not any(source.live for source in self._sources)
                event_type = DetectionEnded if prints_detections else SegmentClosed
                stack.enter_context(print_rows(self.event_bus, event_type, print_row, self.stop_event.set, is_lossless))
            self._start_http(stack, log_writers[0].path)
            deliveries = self._start_mqtt(stack, writers_by_source) + self._create_alert_deliveries(writers_by_source)
            stack.enter_context(run_deliveries(deliveries, self.event_bus, self._watchdog))
            self._log_startup()

            tasks = [self._create_task(source, writers_by_source[source.name]) for source in self._sources]
            is_monitored = self._is_monitored()
            Supervisor(tasks, log_writers, self._clock, self.stop_event, self._watchdog, is_monitored).run_threads()
        return not any(source.has_failed for source in self.status.sources.values())

    def _get_source_names(self, output: Output) -> list[str]:
        return self._source_names.get(output, [])

    def _is_monitored(self) -> bool:
        has_gap_alert = self._alert_output and any(GAP in rule.rule_labels for rule in self._alert_rules)
        return bool(has_gap_alert or self._get_source_names(Output.HTTP) or self._get_source_names(Output.MQTT))

    def _select_detections(self) -> DetectorSelection:
        settings = self._settings
        config = self._model.config
        labels = [label for rule in self._alert_rules for label in rule.rule_labels.values() if label != GAP]
        if self._get_source_names(Output.MQTT):
            labels += resolve_labels(config, settings.mqtt.labels or (), "mqtt.labels")
        if self._get_source_names(Output.CLIPS):
            labels += resolve_labels(
                config, [name for name in settings.clips.labels if name != UNKNOWN], "clips.labels"
            )
        return create_detector_selection(settings, config, labels)

    def _get_unlogged_source_names(self) -> list[str]:
        return [name for name in self.status.sources if name not in self._get_source_names(Output.LOG)]

    def _open_clip_output(self, stack: ExitStack) -> None:
        if self._get_source_names(Output.CLIPS):
            from edge_sc.daemon.outputs.clips import open_clip_output

            settings = self._settings
            config = self._model.config
            detected_labels = [detector.label for detector in select_detectors(config, self._detections)]
            output = stack.enter_context(open_clip_output(settings.clips, config, settings.db, detected_labels))
            self._clip_output = output
            self.status.get_clip_counts = output.get_counts

    def _open_log_writers(self, stack: ExitStack) -> dict[str, LogWriterThread]:
        """By source name, those of the persistent log first."""
        writers: dict[str, LogWriterThread] = {}
        logged_names = self._get_source_names(Output.LOG)
        if logged_names:
            writers |= dict.fromkeys(logged_names, self._open_log_writer(stack, self._settings.db, logged_names))
        unlogged_names = self._get_unlogged_source_names()
        if unlogged_names:
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="edge-sc-"))
            writer = self._open_log_writer(stack, Path(directory, "scenes.db"), unlogged_names)
            writers |= dict.fromkeys(unlogged_names, writer)
        return writers

    def _open_log_writer(self, stack: ExitStack, path: Path, source_names: Sequence[str]) -> LogWriterThread:
        unpublished_names = [name for name in source_names if name not in self._get_source_names(Output.MQTT)]
        if 0 < len(unpublished_names) < len(source_names):
            raise UserError(
                f"{unpublished_names[0]!r} is not live, but would share a log that is published over MQTT; "
                "give --mqtt to publish it too, or run it separately"
            )
        writer = LogWriterThread(
            path,
            [self.status.sources[name].run for name in source_names],
            self._clock,
            self.status,
            self.event_bus,
            segment_sinks=() if unpublished_names else (MQTT_SINK_NAME,),
            free_disk_space=self._clip_output.free_disk_space if self._clip_output else lambda: None,
            options=self._log_writer_options,
        )
        return stack.enter_context(closing(writer))

    def _start_http(self, stack: ExitStack, log_path: Path) -> None:
        if self._get_source_names(Output.HTTP):
            from edge_sc.web.api import serve_http

            stack.enter_context(serve_http(self._settings, self.status, self.event_bus, self.view_publishers, log_path))

    def _list_writers(self, output: Output, writers_by_source: dict[str, LogWriterThread]) -> list[LogWriterThread]:
        names = self._get_source_names(output)
        return list(dict.fromkeys(writer for name, writer in writers_by_source.items() if name in names))

    def _start_mqtt(self, stack: ExitStack, writers_by_source: dict[str, LogWriterThread]) -> list[DeliveryThread]:
        writers = self._list_writers(Output.MQTT, writers_by_source)
        if not writers:
            return []
        from edge_sc.daemon.outputs.mqtt import connect_mqtt

        connection = connect_mqtt(
            self._settings.mqtt,
            self.status,
            self._get_source_names(Output.MQTT),
            map_sensor_labels(self._settings, self._model.config, self._detections),
            writers[0].path,
            self.event_bus,
            self._watchdog,
        )
        sink = stack.enter_context(connection)
        return [DeliveryThread(sink, writer.path, writer.buffer, self.status.utc) for writer in writers]

    def _create_alert_deliveries(self, writers_by_source: dict[str, LogWriterThread]) -> list[DeliveryThread]:
        if not self._alert_output:
            return []
        (writer,) = self._list_writers(Output.ALERTS, writers_by_source)  # all live sources share a log
        return self._alert_output.create_deliveries(writer)

    def _log_startup(self) -> None:
        metadata = get_model_metadata(self._model)
        name = self._model.config.name
        logger.info("Running %s on %s in %s (%s)", name, metadata.backend, metadata.precision, metadata.backend_reason)
        if self._get_source_names(Output.LOG):
            logger.info("Logging to %s as %s", self._settings.db, self.status.box)
        for source in self._sources:
            if not source.live and source.name in self._get_unlogged_source_names():
                hint = "--live for a microphone's audio, or --db FILE" if source.is_pipe else "--db FILE"
                logger.info("%s is not live, so it is not logged; give %s to log it", source.name, hint)

    def _create_task(self, source: Source, writer: LogWriterThread) -> SourceTask:
        source_status = self.status.sources[source.name]
        view_publisher = self.view_publishers[source.name]
        utc = self.status.utc
        factories: list[ResultHandlerFactory] = [view_publisher.create_encoder]
        submit_to_writer = partial(writer.submit_batch, source_status.run)
        clips = None
        if self._clip_output and source.name in self._get_source_names(Output.CLIPS):
            clips = self._clip_output.add_source(source.name, utc.to_datetime, submit_to_writer, source.live)
            factories.append(clips.create_recorder)
        alerts = None
        if self._alert_output and source.name in self._get_source_names(Output.ALERTS):
            alerts = self._alert_output.add_source(source.name, writer.path)
        mqtt_messages = (
            DetectionMessages(MQTT_SINK_NAME) if source.name in self._get_source_names(Output.MQTT) else None
        )
        annotators = [annotator for annotator in (clips, alerts, mqtt_messages) if annotator]

        def submit_batch(batch: WriteBatch) -> None:
            for annotator in annotators:
                annotator.annotate_batch(batch)
            view_publisher.publish_batch(batch)
            submit_to_writer(batch)
            if clips:
                clips.queue_finished_clips()

        def end_alerts() -> None:
            if alerts:
                submit_to_writer(alerts.close())

        worker = SourceWorker(
            self._model,
            source_status,
            self._clock,
            utc,
            self.event_bus,
            submit_batch,
            factories,
            detections=self._detections,
            pipeline_options=PipelineOptions(levels=LevelOptions(spectra=self._settings.levels.spectra)),
            needs_every_decision=lambda: alerts is not None and alerts.tracker.has_candidates,
            needs_every_block=lambda: bool(view_publisher.resolutions),
        )
        return SourceTask(source, source_status, worker, end_alerts)


def _get_configured_outputs(settings: Settings) -> list[Output]:
    configurations = {
        Output.LOG: settings.db,
        Output.HTTP: settings.http.listen,
        Output.MQTT: settings.mqtt.url,
        Output.CLIPS: settings.clips.labels,
        Output.ALERTS: settings.alert,
    }
    return [output for output, configuration in configurations.items() if configuration]
