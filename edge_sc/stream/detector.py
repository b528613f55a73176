"""Converts per-hop confidences to detections with onsets and offsets."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from edge_sc.engine.config import DetectorSpec, ModelConfig
from edge_sc.stream.artifact_filter import ArtifactFilter, ArtifactOptions
from edge_sc.stream.boundary_refiner import BoundaryOptions, BoundaryRefiner
from edge_sc.stream.detection import Detection, DetectionUpdate
from edge_sc.stream.frame_buffer import FrameBuffer
from edge_sc.stream.thresholder import Activation, Rescore, Thresholder, ThresholderOptions, Transition

_MIN_DURATION_S = 0.05


@dataclass(frozen=True)
class DetectorOptions:
    thresholder: ThresholderOptions = field(default_factory=ThresholderOptions)
    boundaries: BoundaryOptions = field(default_factory=BoundaryOptions)
    artifacts: ArtifactOptions = field(default_factory=ArtifactOptions)


class Detector:
    def __init__(
        self,
        config: ModelConfig,
        detectors: Sequence[DetectorSpec],
        frames: FrameBuffer,
        options: DetectorOptions,
        rescore: Rescore | None = None,
    ) -> None:
        self._labels = [detector.label for detector in detectors]
        self._config = config
        self._frames = frames
        self._hop_s = config.hop_s
        refinements = [detector for detector in config.detectors if detector.refines]
        self._thresholder = Thresholder(
            detectors, config.hop_s, options.thresholder, refinements, rescore, self._is_artifact
        )
        self._artifact_filter = ArtifactFilter(config.front_end, options.artifacts)
        self._levels_dbfs: list[float] = []  # of the recent hops

        self._refiner = BoundaryRefiner(config, frames, options.boundaries)
        self._open_detections: dict[int, Detection] = {}  # by column, as they started
        self._min_start_s = [0.0] * len(detectors)  # by column, so that one sound's detections do not overlap
        self._detection_count = 0

        delay_hops = [rule.delay_hops + rule.min_hop_count + rule.max_gap_hops for rule in self._thresholder.rules]
        self._max_delay_hops = max(delay_hops, default=0) + 1
        # Before the end of the next hop's window. No onset or offset that is still to be reported is earlier.
        self.history_frames = self._max_delay_hops * config.hop_frames + self._refiner.history_frames

    def process_confidences(
        self, confidences: np.ndarray, levels_dbfs: Sequence[float], duration_s: float, is_final: bool
    ) -> DetectionUpdate:
        """Takes [hops, len(detectors)], and the level of each hop's window.

        If `is_final`, every detection closes, at `duration_s` at the latest.
        """
        del self._levels_dbfs[: -self._max_delay_hops - 1]
        self._levels_dbfs += levels_dbfs
        transitions = self._thresholder.process_confidences(confidences)
        if is_final:
            transitions += self._thresholder.close()
        update = DetectionUpdate([], [], [])
        for transition in transitions:
            if transition.is_start:
                update.started.append(self._start_detection(transition, duration_s))
            else:
                update.closed.append(self._close_detection(transition, duration_s))
        for activation in self._thresholder.get_open_activations():
            update.open.append(self._update_detection(activation, activation.end_hop * self._hop_s, duration_s))
        return update

    def _is_artifact(self, hop_index: int, peak_hop: int) -> bool:
        peak_hop = max(peak_hop, hop_index - self._max_delay_hops)
        level_dbfs = self._levels_dbfs[peak_hop - self._thresholder.hop_count]
        if level_dbfs >= self._artifact_filter.max_level_dbfs:
            return False
        end = self._config.get_window_end(peak_hop)
        start = max(0, end - self._config.networks[0].window_frames)
        frames = self._frames.copy_frames(start, max(start, min(end, self._frames.frame_count)))
        return self._artifact_filter.is_artifact(frames, level_dbfs)

    def _start_detection(self, transition: Transition, duration_s: float) -> Detection:
        activation = transition.activation
        column = activation.column
        oldest_hop = transition.hop_index - self._max_delay_hops
        onset_s = self._refiner.find_onset_s(
            max(activation.rise_hop, oldest_hop), max(activation.start_hop, oldest_hop)
        )
        start_s = max(onset_s, self._min_start_s[column])
        start_s = min(start_s, max(0.0, duration_s - _MIN_DURATION_S))
        self._detection_count += 1
        self._open_detections[column] = Detection(start_s, start_s, self._labels[column], 0.0, self._detection_count)
        return self._update_detection(activation, activation.end_hop * self._hop_s, duration_s)

    def _close_detection(self, transition: Transition, duration_s: float) -> Detection:
        activation = transition.activation
        rule = self._thresholder.rules[activation.column]
        end_s = self._refiner.find_offset_s(activation.end_hop, transition.hop_index)
        start_s = self._open_detections[activation.column].start_s
        if end_s < start_s + _MIN_DURATION_S:  # the searches found different sounds, or an unrelated click
            end_s = max(activation.end_hop * self._hop_s, start_s + self._hop_s)
        for descendant in rule.descendants:
            if descendant in self._open_detections:
                end_s = min(end_s, self._open_detections[descendant].start_s)
        detection = self._update_detection(activation, end_s, duration_s)
        del self._open_detections[activation.column]
        for column in (activation.column, *rule.ancestors):
            self._min_start_s[column] = max(self._min_start_s[column], detection.end_s)
        return detection

    def _update_detection(self, activation: Activation, end_s: float, duration_s: float) -> Detection:
        started = self._open_detections[activation.column]
        end_s = min(max(end_s, started.start_s + _MIN_DURATION_S), duration_s)
        return Detection(started.start_s, end_s, started.label, activation.confidence, started.id)
