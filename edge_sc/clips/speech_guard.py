"""Finds the hops that may contain speech, so that no clip includes them."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge_sc.engine.config import ModelConfig
from edge_sc.engine.detectors import DetectorScorer, create_detector, list_detector_labels
from edge_sc.labels import SPEECH
from edge_sc.stream.decision import Decision

# Whole labels in lower case, of the shipped models and of AudioSet. They only supplement SPEECH.
_VOICE_LABELS = frozenset(
    [
        SPEECH,
        "children",
        "crowd",
        "male speech, man speaking",
        "female speech, woman speaking",
        "child speech, kid speaking",
        "conversation",
        "narration, monologue",
        "speech synthesizer",
        "shout",
        "children shouting",
        "children playing",
        "whispering",
        "chatter",
        "hubbub, speech noise, speech babble",
    ]
)
_MASKED_LOGIT = -1e4


@dataclass(frozen=True)
class SpeechGuardOptions:
    # For a model without `speech_guard_threshold`.
    default_threshold: float = 0.1
    default_softmax_threshold: float = 0.015  # without a detection head, speech competes with the louder sound
    margin_s: float = 1.0  # required distance between a hop with speech and a clip


def is_voice_label(label: str) -> bool:
    return label.casefold() in _VOICE_LABELS


def find_speech_label(config: ModelConfig) -> str | None:
    """Returns the label of the speech detector. An AudioSet tagger in model format 1 has only `Speech`."""
    labels = [label for label in list_detector_labels(config) if label.casefold() == SPEECH]
    return SPEECH if SPEECH in labels else next(iter(labels), None)


def _get_default_threshold(config: ModelConfig, options: SpeechGuardOptions) -> float:
    is_softmax = config.scores == "softmax" and not config.detection_outputs
    return config.speech_guard_threshold or (
        options.default_softmax_threshold if is_softmax else options.default_threshold
    )


class SpeechGuard:
    """For one pipeline, whichever labels it detects. Times are seconds from its first sample."""

    def __init__(
        self, config: ModelConfig, threshold: float | None = None, options: SpeechGuardOptions | None = None
    ) -> None:
        """`threshold` applies to the speech detector. The other voice detectors keep their detection thresholds."""
        speech_label = find_speech_label(config)
        if speech_label is None:
            raise ValueError(f"the model {config.name!r} has no {SPEECH!r} output")
        self.options = options or SpeechGuardOptions()
        self.threshold = threshold or _get_default_threshold(config, self.options)
        detectors = [create_detector(config, label) for label in list_detector_labels(config) if is_voice_label(label)]
        self._scorer = DetectorScorer(config, detectors)
        self._thresholds = np.array(
            [self.threshold if detector.label == speech_label else detector.threshold for detector in detectors]
        )
        # In a softmax, a taught label, such as a location, would take the probability of the voices in it.
        self._masked_indices = [
            index for index, label in enumerate(config.outputs) if label in config.taught and not is_voice_label(label)
        ]
        self._speech_spans_s: deque[tuple[float, float]] = deque()

    def handle_decisions(self, decisions: Sequence[Decision]) -> None:
        if not decisions:
            return
        logits = np.array([decision.logits for decision in decisions])  # [hops, logit_count]
        logits[:, self._masked_indices] = _MASKED_LOGIT
        is_clean = (self._scorer.compute_confidences(logits) < self._thresholds).all(axis=1)  # NaN is not clean
        for index in np.flatnonzero(~is_clean).tolist():
            self._speech_spans_s.append((decisions[index].start_s, decisions[index].end_s))

    def has_speech(self, start_s: float, end_s: float) -> bool:
        margin_s = self.options.margin_s
        return any(
            speech_end_s > start_s - margin_s and speech_start_s < end_s + margin_s
            for speech_start_s, speech_end_s in self._speech_spans_s
        )

    def discard_history(self, before_s: float) -> None:
        while self._speech_spans_s and self._speech_spans_s[0][1] < before_s - self.options.margin_s:
            self._speech_spans_s.popleft()
