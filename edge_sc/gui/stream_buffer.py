"""What the window can show: the last ten minutes of a live source, or a whole file. Independent of Qt."""

import math
from bisect import bisect_left, bisect_right
from collections import deque
from operator import attrgetter

import numpy as np

from edge_sc.daemon.outputs.view_messages import SegmentMessage, SpectrogramChunk, TimedAudio, TopScores, ViewUpdate
from edge_sc.gui.detection_buffer import DetectionBuffer
from edge_sc.labels import GAP

LIVE_CAPACITY_S = 600.0
NOT_LISTENING = "not listening"
_MAX_COLUMNS = 200_000
_MAX_DRIFT_COLUMNS = 2  # clock drift shifts a chunk against the column grid by less than this
_MIN_GAP_S = 0.1
_MAX_AMPLITUDE = 1e4  # within the range of float16

_get_start = attrgetter("start_s")
_get_end = attrgetter("end_s")
_get_time = attrgetter("time_s")


class SpectrogramRingBuffer:
    """Column n starts at n * `column_s`."""

    def __init__(self, first_chunk: SpectrogramChunk, capacity_s: float) -> None:
        self.column_s = first_chunk.column_s
        self.top_hz = first_chunk.top_hz
        self.bands = first_chunk.bands
        column_count = min(math.ceil(capacity_s / self.column_s) + 1, _MAX_COLUMNS)
        self._ring = np.zeros((column_count, self.bands), np.uint8)
        self._end_index = round(first_chunk.start_s / self.column_s)

    @property
    def end_s(self) -> float:
        return self._end_index * self.column_s

    def is_compatible(self, chunk: SpectrogramChunk) -> bool:
        return (chunk.column_s, chunk.top_hz, chunk.bands) == (self.column_s, self.top_hz, self.bands)

    def add_chunk(self, chunk: SpectrogramChunk) -> None:
        cells = np.frombuffer(chunk.cells, np.uint8).reshape(-1, self.bands)
        start_index = round(chunk.start_s / self.column_s)
        if abs(start_index - self._end_index) <= _MAX_DRIFT_COLUMNS:
            start_index = self._end_index
        skipped_indices = np.arange(max(self._end_index, start_index - len(self._ring)), start_index)
        self._ring[skipped_indices % len(self._ring)] = 0
        self._end_index = start_index + len(cells)
        self._ring[np.arange(start_index, self._end_index) % len(self._ring)] = cells

    def read_pooled(self, start_s: float, end_s: float, max_columns: int) -> tuple[float, float, np.ndarray]:
        """The start, end and [columns, bands] of the stored part. Max pooling keeps short events visible."""
        step = max(1, math.ceil((end_s - start_s) / self.column_s / max_columns))
        # Pools are aligned to multiples of `step`; otherwise the image would flicker as it scrolls.
        oldest_pool = math.ceil((self._end_index - len(self._ring)) / step)
        start_index = max(math.floor(start_s / self.column_s / step), oldest_pool) * step
        end_index = max(start_index, min(math.ceil(end_s / self.column_s / step), self._end_index // step) * step)
        cells = self._ring[np.arange(start_index, end_index) % len(self._ring)]
        pooled = cells.reshape(-1, step, self.bands).max(axis=1)
        return start_index * self.column_s, end_index * self.column_s, pooled


class StreamBuffer:
    def __init__(self, capacity_s: float = LIVE_CAPACITY_S) -> None:
        self.capacity_s = capacity_s
        self.spectrogram: SpectrogramRingBuffer | None = None
        self.closed_segments: list[SegmentMessage] = []
        self.open_segment: SegmentMessage | None = None
        self.detections = DetectionBuffer()
        self.end_s: float | None = None
        self._top_scores: list[TopScores] = []
        self._audio_blocks: deque[TimedAudio] = deque()

    @property
    def start_s(self) -> float:
        first_segment = next(iter(self.closed_segments), self.open_segment)
        return max((self.end_s or 0) - self.capacity_s, first_segment.start_s if first_segment else -math.inf)

    def add_update(self, update: ViewUpdate) -> None:
        if update.columns:
            if not self.spectrogram or not self.spectrogram.is_compatible(update.columns):
                self.spectrogram = SpectrogramRingBuffer(update.columns, self.capacity_s)
            self.spectrogram.add_chunk(update.columns)
            self.end_s = self.spectrogram.end_s
        for segment in update.ended:
            self._align_segments_to(segment.start_s)
            self.closed_segments.append(segment)
        if update.open:
            self._align_segments_to(update.open.start_s)
            self.open_segment = update.open
        if update.open or update.ended:
            latest = update.open or update.ended[-1]
            if latest.label == GAP or self.end_s is None:
                self.end_s = latest.end_s
        if update.rankings:
            del self._top_scores[bisect_left(self._top_scores, update.rankings[0].time_s, key=_get_time) :]
            self._top_scores += update.rankings
        oldest_s = (self.end_s or 0) - self.capacity_s
        del self.closed_segments[: bisect_left(self.closed_segments, oldest_s, key=_get_end)]
        del self._top_scores[: bisect_left(self._top_scores, oldest_s, key=_get_time)]
        self.detections.add_detections(update.detections)
        if update.state and oldest_s > 0:  # about once a second, and never within a file
            self.detections.remove_before(oldest_s)

    def _align_segments_to(self, time_s: float) -> None:
        """Makes the segments end at `time_s`, by truncating them or by appending a gap."""
        segments = self.closed_segments
        if self.open_segment and self.open_segment.start_s < time_s - _MIN_GAP_S:
            segments.append(self.open_segment)
        self.open_segment = None
        del segments[bisect_left(segments, time_s - _MIN_GAP_S, key=_get_start) :]
        if not segments:
            return
        last = segments[-1]
        if last.end_s > time_s:
            segments[-1] = last.model_copy(update={"end_s": time_s})
        elif last.end_s < time_s - _MIN_GAP_S:
            segments.append(SegmentMessage(start_s=last.end_s, end_s=time_s, label=GAP, cause=NOT_LISTENING))

    def get_segments(self, start_s: float = -math.inf, end_s: float = math.inf) -> list[SegmentMessage]:
        """Those that overlap the span, the open one included."""
        start_index = bisect_right(self.closed_segments, start_s, key=_get_end)
        segments = self.closed_segments[start_index : bisect_left(self.closed_segments, end_s, key=_get_start)]
        if self.open_segment and self.open_segment.start_s < end_s and self.open_segment.end_s > start_s:
            segments.append(self.open_segment)
        return segments

    def get_top_scores(self, start_s: float, end_s: float) -> list[TopScores]:
        """For a span shorter than a hop, those of the next decision."""
        start_index = bisect_left(self._top_scores, start_s, key=_get_time)
        end_index = bisect_right(self._top_scores, end_s, key=_get_time)
        return self._top_scores[start_index : max(start_index + 1, end_index)]

    def add_audio(self, audio: TimedAudio) -> None:
        """Stores float16, which halves the memory and, unlike int16, keeps the precision of faint sounds."""
        samples = audio.samples.clip(-_MAX_AMPLITUDE, _MAX_AMPLITUDE).astype(np.float16)
        self._audio_blocks.append(TimedAudio(audio.start_s, audio.rate_hz, samples))
        while abs(audio.start_s - self._audio_blocks[0].start_s) > self.capacity_s:
            self._audio_blocks.popleft()

    def read_audio(self, start_s: float, end_s: float) -> TimedAudio:
        """Omits gaps, and blocks at another rate than the first. Safe to call from any thread."""
        rate_hz = 0
        parts = [np.empty(0, np.float32)]
        for block in list(self._audio_blocks):
            start_index = max(0, round((start_s - block.start_s) * block.rate_hz))
            end_index = max(0, round((end_s - block.start_s) * block.rate_hz))
            part = block.samples[start_index:end_index]
            if len(part) and rate_hz in (0, block.rate_hz):
                rate_hz = block.rate_hz
                parts.append(part)
        return TimedAudio(start_s, rate_hz, np.concatenate(parts))
