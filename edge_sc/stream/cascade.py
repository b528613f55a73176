"""Schedules the second stage and fuses its logits with those of the first.

The first stage (MCLNN) scores every hop. The second (FRITO) scores a whole window when the sound has changed, and
at a refresh interval that is shorter while confidence is low. Its logits are cached, and are used for as long as
the first stage's scores stay similar to those at the time of the run.
It does not run while the first stage is confident.
"""

import math
from collections import deque
from dataclasses import dataclass
from functools import reduce

import numpy as np

from edge_sc.engine.model import Model
from edge_sc.stream.activations import OutputActivation
from edge_sc.stream.frame_buffer import FrameBuffer
from edge_sc.stream.token_bucket import TokenBucket


@dataclass(frozen=True)
class CascadeOptions:
    second_stage_weight: float = 0.6  # in the fused logits
    first_stage_only_weight: float = 0.5  # `Decision.weight` of a hop without second-stage logits
    min_similarity: float = 0.5  # Bhattacharyya coefficient with the reference scores, for using the cached logits
    min_change_s: float = 1.5  # of dissimilar hops before the second stage runs on the new sound
    offset_drop_db: float = 12.0  # a drop this large in the next hop ends the sound, so `min_change_s` is waived

    skip_score: float = 0.85  # no run while the first stage's mean score for one label is at least this high
    first_run_s: float = 2.5  # no run before this position in the stream, unless the sound ends

    high_confidence_score: float = 0.7
    high_confidence_refresh_s: float = 12.0
    low_confidence_refresh_s: float = 4.0
    partial_window_refresh_s: float = 2.0  # after a run in which the sound did not fill the window, or a skipped one

    # A token bucket bounds the cost for any input.
    mean_run_interval_s: float = 10.0
    max_burst_runs: float = 3.0
    initial_runs: float = 2.0  # the most that a file shorter than `mean_run_interval_s` can cost


def fuse_logits(
    first_logits: np.ndarray,
    second_logits: np.ndarray,
    second_stage_weight: float = CascadeOptions.second_stage_weight,
) -> np.ndarray:
    return first_logits * (1 - second_stage_weight) + second_logits * second_stage_weight


class Cascade:
    def __init__(
        self,
        model: Model,
        activation: OutputActivation,
        frames: FrameBuffer,
        lookahead_frames: int,
        options: CascadeOptions,
    ) -> None:
        self._network = model.networks[1]
        self._activation = activation
        self._options = options
        self._hop_s = model.config.hop_s
        self._hop_frames = model.config.hop_frames
        self._lookahead_frames = lookahead_frames
        self._window_frames = self._network.spec.window_frames
        self._padding_value = model.log_mel.padding_value

        self._frames = frames
        recent_hop_count = max(1, (self._window_frames - 2 * lookahead_frames) // self._hop_frames)
        self._recent_scores: deque[np.ndarray] = deque(maxlen=recent_hop_count)

        self._cached_logits: np.ndarray | None = None  # None after a skipped run
        self._sqrt_reference_scores: np.ndarray = np.zeros(activation.column_count)
        self._sound_start_hop = 0
        self._change_start_hop: int | None = None
        self._refresh_hop = 0
        self._token_bucket = TokenBucket(
            options.max_burst_runs, options.mean_run_interval_s, self._hop_s, options.initial_runs
        )
        self.run_count = 0

    def score_hop(
        self, hop_index: int, logits: np.ndarray, scores: np.ndarray, level_dbfs: float, next_level_dbfs: float
    ) -> tuple[np.ndarray, float]:
        """Takes the first stage's output for a hop that is not quiet, and returns the final scores and weight."""
        options = self._options
        is_similar = np.sqrt(scores).dot(self._sqrt_reference_scores) >= options.min_similarity
        if is_similar:
            self._change_start_hop = None
        elif self._change_start_hop is None:
            self._change_start_hop = hop_index
            self._recent_scores.clear()
        self._recent_scores.append(scores)

        if self._change_start_hop is None:
            is_run_due = hop_index >= self._refresh_hop
        else:
            change_duration_s = (hop_index + 1 - self._change_start_hop) * self._hop_s
            end_s = (hop_index + 1) * self._hop_s
            is_offset = next_level_dbfs < level_dbfs - options.offset_drop_db
            is_run_due = is_offset or (change_duration_s >= options.min_change_s and end_s >= options.first_run_s)

        if is_run_due and self._is_first_stage_confident():
            return self._skip_second_stage(hop_index, scores), 1.0
        if is_run_due and self._token_bucket.try_acquire_token(hop_index):
            return self._run_second_stage(hop_index, logits), 1.0
        if is_similar:
            return scores if self._cached_logits is None else self._compute_fused_scores(
                logits, self._cached_logits
            ), 1.0
        return scores, options.first_stage_only_weight

    def _is_first_stage_confident(self) -> bool:
        totals = reduce(np.add, self._recent_scores)
        return bool(totals.max() >= self._options.skip_score * len(self._recent_scores))

    def _get_window_start(self, hop_index: int) -> int:
        return (hop_index + 1) * self._hop_frames + self._lookahead_frames - self._window_frames

    def _compute_fused_scores(self, logits: np.ndarray, second_logits: np.ndarray) -> np.ndarray:
        fused_logits = fuse_logits(logits, second_logits, self._options.second_stage_weight)
        return self._activation.compute_scores(fused_logits)

    def _update_reference(self) -> None:
        """Makes the current sound the one that later hops are compared with."""
        if self._change_start_hop is not None:
            self._sound_start_hop = self._change_start_hop
            self._change_start_hop = None
        self._sqrt_reference_scores = np.sqrt(np.mean(self._recent_scores, axis=0))

    def _skip_second_stage(self, hop_index: int, scores: np.ndarray) -> np.ndarray:
        self._update_reference()
        self._cached_logits = None
        self._refresh_hop = hop_index + math.ceil(self._options.partial_window_refresh_s / self._hop_s)
        return scores

    def _run_second_stage(self, hop_index: int, logits: np.ndarray) -> np.ndarray:
        self._update_reference()
        window_start = self._get_window_start(hop_index)
        window = self._frames.copy_frames(window_start, window_start + self._window_frames)
        # Frames from before the change belong to the previous sound.
        masked_frame_count = max(0, self._sound_start_hop * self._hop_frames - window_start)
        window[:masked_frame_count] = self._padding_value

        window_logits = self._network.score_windows([window])[0]
        self._cached_logits = self._activation.map_to_columns(window_logits[0])
        self.run_count += 1

        scores = self._compute_fused_scores(logits, self._cached_logits)
        refresh_s = self._choose_refresh_interval_s(scores, masked_frame_count)
        self._refresh_hop = hop_index + math.ceil(refresh_s / self._hop_s)
        return scores

    def _choose_refresh_interval_s(self, scores: np.ndarray, masked_frame_count: int) -> float:
        if masked_frame_count > self._hop_frames:
            return self._options.partial_window_refresh_s
        if scores.max() >= self._options.high_confidence_score:
            return self._options.high_confidence_refresh_s
        return self._options.low_confidence_refresh_s
