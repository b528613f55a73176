"""Names and cuts the clips of one pipeline. It does no I/O."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from edge_sc.clips import outcomes
from edge_sc.clips.audio_history import AudioHistory
from edge_sc.clips.clip_file import Clip
from edge_sc.clips.selection import ClipSelection
from edge_sc.clips.speech_guard import SpeechGuard, SpeechGuardOptions
from edge_sc.engine.config import ModelConfig
from edge_sc.scenelog.records import ClipRecord, DetectionRecord, DiagnosticRecord, WriteBatch
from edge_sc.settings import ClipSettings
from edge_sc.stream.result import StreamResult


@dataclass(frozen=True)
class ClipRecorderOptions:
    post_roll_s: float = 1.0  # after a detection's offset, within `clips.length_s`
    max_label_delay_s: float = 75.0  # the longest that the pipeline takes to commit a label
    speech_guard: SpeechGuardOptions = field(default_factory=SpeechGuardOptions)


@dataclass
class _ScheduledClip:
    """Times are seconds from the pipeline's first sample."""

    name: str
    label: str
    detection_uid: str | None
    start_s: float
    onset_s: float
    end_s: float
    is_growing: bool  # whether `end_s` can still increase


@dataclass
class FinishedClips:
    recorded: list[Clip] = field(default_factory=list)
    withheld: list[Clip] = field(default_factory=list)  # by the speech guard; these have no samples


def add_clip_outcome(batch: WriteBatch, clip: Clip, outcome: str, saved_name: str | None = None) -> None:
    """Updates the detection's row. The clip of a segment has no row, so it gets a diagnostic record."""
    withheld_reason = None if outcome == outcomes.SAVED else outcome
    if clip.detection_uid:
        batch.clips.append(ClipRecord(clip.detection_uid, saved_name, withheld_reason))
    elif saved_name:
        batch.events.append(DiagnosticRecord(clip.start_s, "clip", detail=saved_name))
    else:
        batch.events.append(DiagnosticRecord(clip.start_s, "clip withheld", detail=f"{clip.label}: {outcome}"))


class ClipRecorder:
    """Give it every result of the pipeline, and every batch that is made from those results, in order."""

    def __init__(
        self,
        settings: ClipSettings,
        selection: ClipSelection,
        config: ModelConfig,
        rate_hz: float,
        to_clock_s: Callable[[float], float],
        create_name: Callable[[float, str], str],
        options: ClipRecorderOptions | None = None,
    ) -> None:
        """`to_clock_s` maps a stream position to the run's clock. `create_name` takes a time on it, and a label."""
        self._settings = settings
        self._selection = selection
        self._rate_hz = rate_hz
        self._to_clock_s = to_clock_s
        self._create_name = create_name
        self._options = options or ClipRecorderOptions()
        self._speech_guard = None
        if not settings.allow_speech:
            self._speech_guard = SpeechGuard(config, settings.speech_threshold, self._options.speech_guard)
        self._history = AudioHistory(rate_hz)
        self._scheduled_clips: dict[str, _ScheduledClip] = {}  # by detection uid, or by name for a segment
        self._handled_end_times_s: dict[str, float] = {}  # of recent detections that were given a clip, by uid
        self._last_segment_start_s = -1.0
        self._decided_until_s = 0.0
        self._is_final = False

    def handle_result(self, result: StreamResult) -> None:
        self._history.append_block(result.audio)
        self._is_final = result.is_final
        if result.decisions:
            self._decided_until_s = result.decisions[-1].end_s
            if self._speech_guard:
                self._speech_guard.handle_decisions(result.decisions)
        if self._selection.segment_labels:
            self._schedule_segment_clips(result)

    def process_batch(self, batch: WriteBatch) -> FinishedClips:
        """Adds to `batch` the names of the clips that are now pending, and the outcomes of those that are withheld."""
        new_uids = [record.uid for record in batch.detections.values() if self._track_detection(record)]
        finished = FinishedClips()
        for key, scheduled in list(self._scheduled_clips.items()):
            is_complete = self._is_complete(scheduled)
            guarded_end_s = scheduled.end_s if is_complete else scheduled.onset_s  # an open end is provisional
            if self._speech_guard and self._speech_guard.has_speech(scheduled.start_s, guarded_end_s):
                finished.withheld.append(self._create_clip(scheduled, np.empty(0, np.float32)))
                del self._scheduled_clips[key]
                continue
            if key in new_uids:
                batch.clips.append(ClipRecord(key, scheduled.name, outcomes.PENDING))
            if is_complete:
                samples = self._history.read_span(scheduled.start_s, scheduled.end_s)
                finished.recorded.append(self._create_clip(scheduled, samples))
                del self._scheduled_clips[key]
        for clip in finished.withheld:
            add_clip_outcome(batch, clip, outcomes.SPEECH)
        self._discard_history()
        return finished

    def _to_position_s(self, clock_s: float) -> float:
        """Inverts `to_clock_s` at the latest sample. Its drift over the length of a clip is negligible."""
        end_s = self._history.end_s
        return clock_s - (self._to_clock_s(end_s) - end_s)

    def _schedule_clip(self, label: str, onset_s: float, detection_uid: str | None) -> _ScheduledClip:
        start_s = max(onset_s - self._settings.pre_roll_s, self._history.start_s)
        onset_s = max(onset_s, start_s)
        name = self._create_name(self._to_clock_s(start_s), label)
        scheduled = _ScheduledClip(name, label, detection_uid, start_s, onset_s, onset_s, is_growing=True)
        self._scheduled_clips[detection_uid or name] = scheduled
        return scheduled

    def _extend_clip(self, scheduled: _ScheduledClip, end_s: float, is_open: bool) -> None:
        max_end_s = scheduled.onset_s + self._settings.length_s
        scheduled.end_s = min(max(end_s, scheduled.onset_s + self._options.post_roll_s), max_end_s)
        scheduled.is_growing = is_open and scheduled.end_s < max_end_s

    def _track_detection(self, record: DetectionRecord) -> bool:
        """Returns whether it scheduled a new clip."""
        is_selected = record.label in self._selection.detection_labels
        is_new = is_selected and record.uid not in self._handled_end_times_s
        if is_new:
            self._schedule_clip(record.label, self._to_position_s(record.start_s), record.uid)
        if is_selected:
            self._handled_end_times_s[record.uid] = math.inf if record.is_open else self._history.end_s
        if record.uid in self._scheduled_clips:
            end_s = self._to_position_s(record.end_s) + self._options.post_roll_s
            self._extend_clip(self._scheduled_clips[record.uid], end_s, record.is_open)
        return is_new

    def _schedule_segment_clips(self, result: StreamResult) -> None:
        segments = list(result.closed_segments)
        open_segment = result.open_segment
        if open_segment and open_segment.end_s - open_segment.start_s >= self._settings.length_s:
            segments.append(open_segment)
        for segment in segments:
            if segment.start_s > self._last_segment_start_s and segment.label in self._selection.segment_labels:
                self._last_segment_start_s = segment.start_s
                scheduled = self._schedule_clip(segment.label, segment.start_s, detection_uid=None)
                self._extend_clip(scheduled, segment.end_s, is_open=False)

    def _is_complete(self, scheduled: _ScheduledClip) -> bool:
        """Whether the clip's end is known, and the speech guard has seen every hop up to its margin."""
        margin_s = self._speech_guard.options.margin_s if self._speech_guard else 0
        return self._is_final or (not scheduled.is_growing and scheduled.end_s + margin_s <= self._decided_until_s)

    def _create_clip(self, scheduled: _ScheduledClip, samples: np.ndarray) -> Clip:
        return Clip(
            scheduled.name,
            scheduled.label,
            scheduled.detection_uid,
            samples,
            self._rate_hz,
            start_s=self._to_clock_s(scheduled.start_s),
            onset_s=scheduled.onset_s - scheduled.start_s,
        )

    def _discard_history(self) -> None:
        retention_s = self._settings.pre_roll_s + self._settings.length_s + self._options.max_label_delay_s
        start_times_s = [scheduled.start_s for scheduled in self._scheduled_clips.values()]
        self._history.discard_blocks(min([self._history.end_s - retention_s, *start_times_s]))
        self._handled_end_times_s = {
            uid: end_s for uid, end_s in self._handled_end_times_s.items() if end_s >= self._history.start_s
        }
        if self._speech_guard:
            self._speech_guard.discard_history(self._history.start_s)
