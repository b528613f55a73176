"""Converts preprocessed audio to one decision for each hop."""

import numpy as np

from edge_sc.dsp.preprocessor import PreprocessedAudio
from edge_sc.engine.detectors import DetectorScorer
from edge_sc.engine.model import Model
from edge_sc.stream.activations import OutputActivation
from edge_sc.stream.cascade import Cascade, CascadeOptions
from edge_sc.stream.decision import Decision
from edge_sc.stream.first_stage import FirstStage, count_hops
from edge_sc.stream.hop_levels import HopLevels
from edge_sc.stream.quiet_gate import QuietGate, QuietGateOptions


class StreamScorer:
    def __init__(
        self,
        model: Model,
        rate_hz: float,
        chunk_size: int,
        quiet_gate_options: QuietGateOptions,
        cascade_options: CascadeOptions,
        detector_scorer: DetectorScorer | None,
    ) -> None:
        """`rate_hz` and `chunk_size` are those of the source, at which the preprocessor measures powers."""
        config = model.config
        self._hop_s = config.hop_s
        self._hop_frames = config.hop_frames
        self._first_stage = FirstStage(model)
        self._lookahead_frames = self._first_stage.lookahead_frames
        self._lookahead_hops = round(self._lookahead_frames / config.hop_frames)
        self.frames = self._first_stage.frames

        self._activation = OutputActivation(config)
        self._hop_levels = HopLevels(config.hop_s * rate_hz / chunk_size)
        self._quiet_gate = QuietGate(quiet_gate_options)
        self._silence_dbfs = quiet_gate_options.silence_dbfs
        self._cascade = None
        if len(model.networks) > 1:
            self._cascade = Cascade(model, self._activation, self.frames, self._lookahead_frames, cascade_options)

        self._detector_scorer = detector_scorer

        self._pending_logits = np.empty((0, config.logit_count), np.float32)
        self._decision_count = 0

    @property
    def second_stage_run_count(self) -> int:
        return self._cascade.run_count if self._cascade else 0

    def count_missing_samples(self) -> int:
        """A lower bound on the samples, at the model's rate, that the next decision still needs."""
        return 0 if len(self._pending_logits) else self._first_stage.count_missing_samples()

    def discard_frames(self, history_frames: int) -> None:
        """Keeps the frames from `history_frames` before the end of the next hop's window."""
        window_end = (self._decision_count + 1) * self._hop_frames + self._lookahead_frames
        self.frames.discard_frames_before(window_end - history_frames)

    def process_audio(self, audio: PreprocessedAudio) -> list[Decision]:
        """Returns the decisions whose look-ahead is now complete."""
        if not audio.powers:
            return []
        self._run_first_stage(audio)
        return self._create_decisions(self._hop_levels.hop_count - self._lookahead_hops)

    def close(self, audio: PreprocessedAudio, duration_s: float) -> list[Decision]:
        """Takes the last audio of a stream of `duration_s`, and returns all remaining decisions."""
        if not duration_s:
            return []
        hop_count = count_hops(duration_s, self._hop_s)
        self._run_first_stage(audio, hop_count)
        return self._create_decisions(hop_count)

    def _run_first_stage(self, audio: PreprocessedAudio, final_hop_count: int | None = None) -> None:
        self._hop_levels.add_powers(audio.powers, is_final=final_hop_count is not None)
        outputs = self._first_stage.process_samples(audio.model_samples, final_hop_count)
        if outputs:
            self._pending_logits = np.concatenate([self._pending_logits, outputs[0]])

    def _create_decisions(self, end_hop_index: int) -> list[Decision]:
        count = min(end_hop_index - self._decision_count, len(self._pending_logits))
        if count <= 0:
            return []
        network_logits = self._pending_logits[:count]
        self._pending_logits = self._pending_logits[count:]
        logits = self._activation.map_to_columns(network_logits)  # [hops, columns]
        first_scores = self._activation.compute_scores(logits)
        quiet_limits_dbfs = self._quiet_gate.compute_quiet_limits(logits)
        confidences = np.empty((count, 0))
        if self._detector_scorer:
            confidences = self._detector_scorer.compute_confidences(network_logits)

        decisions = []
        for row, hop_index in enumerate(range(self._decision_count, self._decision_count + count)):
            level_dbfs, next_level_dbfs, window_max_dbfs = self._hop_levels.get_levels(hop_index, self._lookahead_hops)
            is_quiet = self._quiet_gate.is_quiet(level_dbfs, window_max_dbfs, quiet_limits_dbfs[row])
            scores = hop_scores = first_scores[row]
            weight = 1.0
            if is_quiet:
                scores = self._quiet_gate.gate_scores(hop_scores)
            elif self._cascade:
                scores, weight = self._cascade.score_hop(
                    hop_index, logits[row], hop_scores, level_dbfs, next_level_dbfs
                )
            if window_max_dbfs < self._silence_dbfs:
                confidences[row] = 0
            decision = Decision(
                hop_index * self._hop_s,
                (hop_index + 1) * self._hop_s,
                scores,
                hop_scores,
                weight,
                level_dbfs,
                is_quiet,
                confidences[row],
                network_logits[row],
                window_max_dbfs,
            )
            decisions.append(decision)
        self._decision_count += count
        self._hop_levels.discard_hops_before(self._decision_count - self._lookahead_hops)
        return decisions
