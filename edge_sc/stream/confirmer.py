"""Runs the second stage on detections whose peak confidence is near the threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge_sc.engine.config import DetectorSpec
from edge_sc.engine.detectors import DetectorScorer
from edge_sc.engine.model import Model
from edge_sc.stream.decision import logit, sigmoid
from edge_sc.stream.frame_buffer import FrameBuffer
from edge_sc.stream.token_bucket import TokenBucket


@dataclass(frozen=True)
class ConfirmerOptions:
    """`ThresholderOptions.doubt_margin` defines which detections are doubtful."""

    enabled: bool = False  # it applies only to a model with two networks and a detection head
    second_stage_weight: float = 0.5  # in the fused log-odds
    # A token bucket, separate from the cascade's. Without a token, the first stage decides alone.
    mean_run_interval_s: float = 20.0
    max_burst_runs: float = 3.0
    initial_runs: float = 1.0


class Confirmer:
    def __init__(
        self, model: Model, detectors: Sequence[DetectorSpec], frames: FrameBuffer, options: ConfirmerOptions
    ) -> None:
        self._config = model.config
        self._network = model.networks[1]
        self._scorer = DetectorScorer(model.config, detectors)
        self._frames = frames
        self._weight = options.second_stage_weight
        self._token_bucket = TokenBucket(
            options.max_burst_runs, options.mean_run_interval_s, model.config.hop_s, options.initial_runs
        )
        self._cached_hop: int | None = None
        self._cached_confidences = np.empty(0)
        self.run_count = 0

    def rescore_peak(self, hop_index: int, column: int, confidence: float) -> float | None:
        """Fuses `confidence` with that of the window that ends where the first stage's does. None: no token."""
        if hop_index != self._cached_hop:
            if not self._token_bucket.try_acquire_token(hop_index):
                return None
            window_end = self._config.get_window_end(hop_index)
            window = self._frames.copy_frames(window_end - self._network.spec.window_frames, window_end)
            self._cached_confidences = self._scorer.compute_confidences(self._network.score_windows([window])[0][0])
            self._cached_hop = hop_index
            self.run_count += 1
        second_confidence = self._cached_confidences.item(column)
        return sigmoid((1 - self._weight) * logit(confidence) + self._weight * logit(second_confidence))
