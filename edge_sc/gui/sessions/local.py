"""Sessions on this machine: an in-process daemon for a live source, and the same pipeline for a file."""

import math
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

from edge_sc.audio import demo
from edge_sc.audio.files import AudioFile, read_duration_s, read_spans
from edge_sc.audio.messages import AudioBlock, MessageStream
from edge_sc.audio.recorder_metadata import ZoneOptions, read_recording_metadata
from edge_sc.audio.sources import Source, SourceOverrides, create_source, select_sources
from edge_sc.clips.lookup import find_clip
from edge_sc.daemon.file_view import publish_file_view
from edge_sc.daemon.output_selection import Output
from edge_sc.daemon.outputs.view_messages import TimedAudio
from edge_sc.daemon.service import Daemon
from edge_sc.dsp.spectrogram import FINE, FRAMES_PER_S, Resolution
from edge_sc.engine.model import Model
from edge_sc.errors import LogInUseError, UserError
from edge_sc.gui.sessions.base import HistoryRow, Session, SessionError
from edge_sc.gui.sessions.handover import ConnectionHandover
from edge_sc.gui.stream_buffer import LIVE_CAPACITY_S, StreamBuffer
from edge_sc.offline.archive import find_logged_recording
from edge_sc.scenelog.database import escape_surrogates
from edge_sc.scenelog.detections import DetectionRow, read_detections
from edge_sc.scenelog.reader import LogQuery, LogRow, read_log
from edge_sc.settings import Settings
from edge_sc.stream.detector_selection import DetectorSelection
from edge_sc.teaching.example_store import LogSpan

DEMO_ADDRESS = "demo"
PIPE_ERROR = "the window cannot read a pipe; run `edge-sc daemon --input - --listen 8080` and use --connect"
_ALLOWED_OUTPUTS = frozenset({Output.LOG})  # the window never serves, publishes, alerts or saves clips
_DEMO_BLOCKS_PER_S = 4
_MAX_FILE_COLUMNS = 150_000
_MAX_PLAYBACK_RATE_HZ = 48_000


def _generate_demo_loop() -> MessageStream:
    """The demo recording, repeated in real time."""
    blocks = demo.synthesize_demo_recording().reshape(-1, demo.RATE_HZ // _DEMO_BLOCKS_PER_S, 1)
    start_s = time.monotonic()
    for index in count():
        time.sleep(max(0, start_s + (index + 1) / _DEMO_BLOCKS_PER_S - time.monotonic()))
        yield AudioBlock(blocks[index % len(blocks)], demo.RATE_HZ)


class _LogPlacement(NamedTuple):
    box: str
    source: str
    start: datetime


def _find_log_placement(log_path: Path, audio_path: Path) -> _LogPlacement | None:
    with suppress(UserError):  # a damaged log must not stop the file from opening; History reports it
        placement = find_logged_recording(log_path, audio_path)
        return _LogPlacement(*placement) if placement else None
    return None


class _LocalSession(Session):
    opens_files = True

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings

    def read_log(self, query: LogQuery, latest_count: int | None) -> Iterable[LogRow]:
        return read_log(self._settings.db, query, latest_count) if self._settings.db.exists() else ()

    def read_detections(self, query: LogQuery, latest_count: int | None) -> Iterable[DetectionRow]:
        if not self._settings.db.exists():
            return ()
        return read_detections(self._settings.db, query, latest_count)

    def find_clip(self, row: DetectionRow) -> Path | None:
        if not row.clip or row.clip_withheld:
            return None
        return find_clip(row.clip, self._settings.db, self._settings.clips.folder)


class IdleSession(_LocalSession):
    """Stands in until a source has been opened."""

    def _produce_messages(self) -> None:
        pass


class LiveSession(_LocalSession):
    can_teach = True

    def __init__(self, settings: Settings, model: Model, source: Source, is_logged: bool) -> None:
        super().__init__(settings)
        self._model = model
        self._source = source
        self._is_logged = is_logged
        self._connection = ConnectionHandover(source.connect)
        self._has_successor = False

    def continue_from(self, previous: Session) -> None:
        super().continue_from(previous)
        if isinstance(previous, LiveSession):
            self.buffer = previous.buffer
            self._connection = previous._connection
            self._connection.request_handover()
            previous._has_successor = True

    def _run_daemon(self, outputs: frozenset[Output]) -> None:
        source = replace(self._source, connect=self._connection.connect)
        daemon = Daemon(self._settings, self._model, [source], outputs, stop_event=self._stop_event)
        with daemon.view_publishers[source.name].subscribe(FINE, self._post_message, include_audio=True):
            if not daemon.run():
                raise UserError(str(daemon.status.sources[source.name].detail))

    def _produce_messages(self) -> None:
        try:
            self._run_daemon(_ALLOWED_OUTPUTS if self._is_logged else frozenset())
        except LogInUseError:
            text = "A daemon is writing the scene log, so this window does not add to it"
            self._post_message(SessionError(text, is_disconnected=False))
            self._run_daemon(frozenset())
        finally:
            if not self._has_successor:
                self._connection.close()

    def read_audio(self, start_s: float, end_s: float) -> TimedAudio:
        return self.buffer.read_audio(start_s, end_s)

    def get_log_span(self, start_s: float, end_s: float) -> LogSpan | None:
        if not self._is_logged or not self.state:
            return None
        return LogSpan(self._settings.db, self.state.box, self.state.source, start_s, end_s)


class FileSession(_LocalSession):
    """Never writes segments. If `classify --db` has logged the file, its corrections go to that log."""

    is_live = False
    can_teach = True

    def __init__(self, settings: Settings, model: Model, source: Source, path: Path, channel: int | None) -> None:
        super().__init__(settings)
        self._model = model
        self._source = source
        self._path = path.absolute()
        self._channel = channel
        self.title = path.name
        with AudioFile(path) as file:
            self._rate_hz = min(file.rate_hz, _MAX_PLAYBACK_RATE_HZ)
            self.channel_count = file.channels
        self.buffer = StreamBuffer(read_duration_s(path))
        self._placement = _find_log_placement(settings.db, path)
        zones = ZoneOptions(settings.site.zone, is_configured=bool(settings.site.timezone))
        self.recording_start = self._placement.start if self._placement else read_recording_metadata(path, zones).start

    @property
    def source_name(self) -> str:
        return escape_surrogates(str(self._path))

    def _produce_messages(self) -> None:
        min_frames_per_column = math.ceil(self.buffer.capacity_s * FRAMES_PER_S / _MAX_FILE_COLUMNS)
        resolution = Resolution(FINE.bands, max(FINE.frames_per_column, min_frames_per_column))
        messages = takewhile(lambda _: self.wait_for_capacity(), self._source.connect())
        detections = DetectorSelection(**self._settings.detections.model_dump())
        publish_file_view(self._model, self._path.name, messages, resolution, detections, self._post_message)

    def read_audio(self, start_s: float, end_s: float) -> TimedAudio:
        """At most the first `LIVE_CAPACITY_S` of the span."""
        span_s = max(0, start_s), min(end_s, start_s + LIVE_CAPACITY_S)
        (samples,) = read_spans(self._path, self._rate_hz, [span_s], self._channel)
        return TimedAudio(start_s, self._rate_hz, samples)

    def get_log_span(self, start_s: float, end_s: float) -> LogSpan | None:
        if not self._placement:
            return None
        offset_s = self._placement.start.timestamp()
        return LogSpan(
            self._settings.db, self._placement.box, self._placement.source, offset_s + start_s, offset_s + end_s
        )

    def locate_row(self, row: HistoryRow) -> tuple[float, float] | None:
        if not self._placement or (row.box, row.source) != (self._placement.box, self._placement.source):
            return None
        start_s = (row.start - self._placement.start).total_seconds()
        end_s = (row.end - self._placement.start).total_seconds()
        return (start_s, end_s) if 0 <= (start_s + end_s) / 2 < self.buffer.capacity_s else None


def create_local_session(settings: Settings, model: Model, address: str | None, channel: int | None) -> Session:
    """An `address` of None is the system's default microphone."""
    source_settings = select_sources(settings, SourceOverrides(inputs=[address or ""], channel=channel))[0]
    if source_settings.input == DEMO_ADDRESS:
        return LiveSession(settings, model, Source(DEMO_ADDRESS, True, _generate_demo_loop), is_logged=False)
    source = create_source(source_settings)
    if source.is_pipe:
        raise UserError(PIPE_ERROR)
    if source.live:
        return LiveSession(settings, model, source, is_logged=True)
    return FileSession(settings, model, source, Path(str(source_settings.input)), source_settings.channel)
