"""The processing path that files, pipes and microphones share.

    samples -> preprocessor -+-> scorer -> decisions -+-> segmenter -+-> StreamResult
                             |                        +-> detector --+
                             +-> level tracker ----------------------+

It has no clock, thread or I/O. Results depend on the samples alone, never on the block sizes.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from edge_sc.dsp.preprocessor import AudioPreprocessor, PreprocessedAudio, convert_to_float, split_block
from edge_sc.engine.model import Model
from edge_sc.errors import UserError
from edge_sc.stream.cascade import CascadeOptions
from edge_sc.stream.confirmer import Confirmer, ConfirmerOptions
from edge_sc.stream.decision import Decision
from edge_sc.stream.detection import Detection, DetectionUpdate
from edge_sc.stream.detector import Detector, DetectorOptions
from edge_sc.stream.detector_cache import get_detectors
from edge_sc.stream.detector_selection import DetectorSelection
from edge_sc.stream.level_tracker import LevelOptions, LevelTracker
from edge_sc.stream.quiet_gate import QuietGateOptions
from edge_sc.stream.result import StreamResult, merge_results
from edge_sc.stream.scorer import StreamScorer
from edge_sc.stream.segment import Segment
from edge_sc.stream.segmenter import Segmenter, SegmenterOptions

_NO_SAMPLES = np.empty(0, np.float32)
_MAX_BUFFERING_S = 2.0  # in the resampler and the front end


@dataclass(frozen=True)
class PipelineOptions:
    quiet_gate: QuietGateOptions = field(default_factory=QuietGateOptions)
    cascade: CascadeOptions = field(default_factory=CascadeOptions)
    segmenter: SegmenterOptions = field(default_factory=SegmenterOptions)
    detector: DetectorOptions = field(default_factory=DetectorOptions)
    confirmer: ConfirmerOptions = field(default_factory=ConfirmerOptions)
    levels: LevelOptions = field(default_factory=LevelOptions)


_DEFAULT_OPTIONS = PipelineOptions()
_DEFAULT_DETECTIONS = DetectorSelection()


class Pipeline:
    """Processes one contiguous span of one source's audio."""

    def __init__(
        self,
        model: Model,
        rate_hz: float,
        measure_levels: bool = False,
        options: PipelineOptions = _DEFAULT_OPTIONS,
        detections: DetectorSelection | None = _DEFAULT_DETECTIONS,
    ) -> None:
        """With `detections=None` there is no detection track, and decisions have no confidences."""
        config = model.config
        self._rate_hz = rate_hz
        self._preprocessor = AudioPreprocessor(rate_hz, config.front_end.rate_hz)
        chunk_size = self._preprocessor.chunk_size
        detectors, detector_scorer = ([], None) if detections is None else get_detectors(model, detections)
        self.detectors = detectors
        self._scorer = StreamScorer(model, rate_hz, chunk_size, options.quiet_gate, options.cascade, detector_scorer)
        self._segmenter = Segmenter(config, options.segmenter)
        self._history_frames = config.networks[-1].window_frames + config.hop_frames
        self._confirmer = None
        if detectors and options.confirmer.enabled and len(config.networks) > 1 and config.detection_outputs:
            self._confirmer = Confirmer(model, detectors, self._scorer.frames, options.confirmer)
        self._detector = None
        if detectors:
            rescore = self._confirmer.rescore_peak if self._confirmer else None
            self._detector = Detector(config, detectors, self._scorer.frames, options.detector, rescore)
            self._history_frames = max(self._history_frames, self._detector.history_frames)
        # No new onset or final offset is further than this before the start of its result's audio.
        self.max_detection_lag_s = self._history_frames / config.front_end.frames_per_s + _MAX_BUFFERING_S
        self._level_tracker = None
        if measure_levels:
            self._level_tracker = LevelTracker(rate_hz, chunk_size, self.max_detection_lag_s, options.levels)
        self._open_detections: list[Detection] = []
        self._open_segment: Segment | None = None
        self._output_frame_count = 0
        self._is_closed = False

    @property
    def duration_s(self) -> float:
        """The duration of all input so far."""
        return self._preprocessor.frame_count / self._rate_hz

    def count_missing_frames(self) -> int:
        """Fewer further frames than this complete no hop, so a caller can buffer them without delaying a decision."""
        return self._preprocessor.count_missing_frames(self._scorer.count_missing_samples())

    def process_block(self, samples: np.ndarray) -> StreamResult:
        """Takes [frames] or [frames, channels] of any length: floats with full scale at 1, or PCM integers."""
        if self._is_closed:
            raise UserError("the stream is closed")
        parts = split_block(samples)
        if len(parts) == 1:
            return self._process_part(parts[0], is_final=False)
        return merge_results([self._process_part(part, is_final=False) for part in parts])

    def close(self, samples: np.ndarray = _NO_SAMPLES) -> StreamResult:
        """Flushes all buffers and closes the open segment at the last sample. Further calls return nothing new.

        `samples` is a last block, no longer than a part from `split_block`.
        """
        if self._is_closed:
            return self._create_result(PreprocessedAudio(), [], [], DetectionUpdate([], [], []))
        self._is_closed = True
        return self._process_part(samples, is_final=True)

    def process_blocks(self, blocks: Iterable[np.ndarray]) -> Iterator[StreamResult]:
        """Processes all blocks and closes. After a UserError it yields the final result, then raises the error."""
        # The first part is deferred: a short recording has no other, and then needs one run of the network, not two.
        deferred_part = _NO_SAMPLES
        try:
            for index, part in enumerate(part for block in blocks for part in split_block(block)):
                if index == 0:
                    deferred_part = convert_to_float(part).copy()
                    continue
                if index == 1:
                    first_part = deferred_part
                    deferred_part = _NO_SAMPLES
                    yield self.process_block(first_part)
                yield self.process_block(part)
        except UserError:
            yield self.close(deferred_part)
            raise
        yield self.close(deferred_part)

    def _process_part(self, samples: np.ndarray, is_final: bool) -> StreamResult:
        audio = self._preprocessor.process_block(samples, is_final)
        decisions = self._scorer.close(audio, self.duration_s) if is_final else self._scorer.process_audio(audio)

        closed_segments = []
        if decisions:
            closed_segments = self._segmenter.process_decisions(decisions)
            self._open_segment = self._segmenter.get_open_segment()
        if is_final:
            closed_segments += self._segmenter.close(self.duration_s)
            self._open_segment = None
        detections = self._update_detections(decisions, is_final)
        if decisions:
            self._scorer.discard_frames(self._history_frames)
        return self._create_result(audio, decisions, closed_segments, detections)

    def _update_detections(self, decisions: list[Decision], is_final: bool) -> DetectionUpdate:
        if not self._detector or not (decisions or is_final):
            return DetectionUpdate([], [], self._open_detections)
        confidences = np.array([decision.confidences for decision in decisions]).reshape(-1, len(self.detectors))
        levels_dbfs = [decision.window_max_dbfs for decision in decisions]
        update = self._detector.process_confidences(confidences, levels_dbfs, self.duration_s, is_final)
        self._open_detections = update.open
        return update

    def _create_result(
        self,
        audio: PreprocessedAudio,
        decisions: list[Decision],
        closed_segments: list[Segment],
        detections: DetectionUpdate,
    ) -> StreamResult:
        audio_start_s = self._output_frame_count / self._rate_hz
        self._output_frame_count += len(audio.source_samples)
        levels = None
        if self._level_tracker:
            levels = self._level_tracker.measure_levels(audio, closed_segments, detections, self._is_closed)
        confirmation_count = self._confirmer.run_count if self._confirmer else 0
        return StreamResult(
            audio=audio.source_samples,
            audio_start_s=audio_start_s,
            clipped=any(audio.clipped),
            decisions=decisions,
            closed_segments=closed_segments,
            started_detections=detections.started,
            closed_detections=detections.closed,
            levels=levels,
            open_segment=self._open_segment,
            open_detections=detections.open,
            duration_s=self.duration_s,
            has_opposite_phase=self._preprocessor.has_opposite_phase,
            second_stage_run_count=self._scorer.second_stage_run_count + confirmation_count,
            is_final=self._is_closed,
        )
