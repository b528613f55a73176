"""Resolves `clips.labels` to the detections and the scene segments that get a clip."""

from collections.abc import Collection
from dataclasses import dataclass

from edge_sc.clips.speech_guard import find_speech_label, is_voice_label
from edge_sc.engine.config import ModelConfig
from edge_sc.errors import UserError
from edge_sc.labels import SPEECH, UNKNOWN
from edge_sc.settings import ClipSettings
from edge_sc.stream.detector_selection import expand_labels, resolve_label


@dataclass(frozen=True)
class ClipSelection:
    detection_labels: frozenset[str]
    segment_labels: frozenset[str] = frozenset()  # scene labels that no running detector reports


def _check_speech_guard(labels: Collection[str], config: ModelConfig, allow_speech_option: str) -> None:
    if find_speech_label(config) is None:
        raise UserError(f"the model has no {SPEECH!r} output, so clips need {allow_speech_option}")
    for label in sorted(labels):
        if is_voice_label(label):
            raise UserError(f"clips of {label!r} contain speech, so they need {allow_speech_option}")


def select_clip_labels(
    settings: ClipSettings,
    config: ModelConfig,
    detected_labels: Collection[str],
    allow_speech_option: str = "clips.allow_speech = true",
) -> ClipSelection:
    """`detected_labels` are those that the pipeline reports. Raises a UserError for a label that can give no clip."""
    try:
        labels = {name if name == UNKNOWN else resolve_label(config, name) for name in settings.labels}
    except UserError as error:
        raise UserError(f"clips.labels: {error}") from error
    segment_labels = labels.difference(detected_labels)
    undetectable_labels = segment_labels - {*config.labels, UNKNOWN}
    if undetectable_labels:
        raise UserError(
            f"clips.labels: {min(undetectable_labels)!r} is not being detected; add it to detections.labels"
        )
    if not settings.allow_speech:
        _check_speech_guard(labels, config, allow_speech_option)
    detection_labels = expand_labels(config, labels - segment_labels).intersection(detected_labels)
    return ClipSelection(frozenset(detection_labels), frozenset(segment_labels))
