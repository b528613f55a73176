"""Resolves label names, as users type them, to a model's detectors."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from edge_sc.engine.config import DetectorSpec, ModelConfig
from edge_sc.engine.detectors import create_detector, list_detector_labels, list_enabled_labels
from edge_sc.engine.label_hierarchy import find_ancestors
from edge_sc.errors import UserError
from edge_sc.labels import normalize_label

_MAX_SUGGESTION_COUNT = 4


@dataclass(frozen=True)
class DetectorSelection:
    """The first three fields are those of `[detections]` in the settings. Names are as the user typed them."""

    labels: Sequence[str] | None = None  # None: the model's default set
    ignore: Sequence[str] = ()
    thresholds: Mapping[str, float] = field(default_factory=dict)
    required_labels: Sequence[str] = ()  # selected whatever `labels` and `ignore` say

    def __post_init__(self) -> None:
        for label, threshold in self.thresholds.items():
            if not 0 < threshold < 1:
                raise UserError(f"the threshold of {label!r} ({threshold}) must be above 0 and below 1")


class DetectorDescription(NamedTuple):
    """A row of `edge-sc labels`."""

    label: str
    default: bool  # whether it is in the model's default set
    on: bool  # whether it is selected
    threshold: float
    evidence: str  # "measured" on labelled audio, or "inherited" from the teacher or the imported tagger
    refines: str | None  # the nearest more general label


def fold_label(label: str) -> str:
    """The key under which spellings of a label match: case, spaces, hyphens and underscores are ignored."""
    return re.sub(r"[\s_-]+", " ", normalize_label(label)).casefold()


def _index_labels(config: ModelConfig) -> dict[str, str]:
    """Maps `fold_label` keys to labels. The project's `dog` takes precedence over AudioSet's `Dog`."""
    label_by_key: dict[str, str] = {}
    for label in list_detector_labels(config):
        label_by_key.setdefault(fold_label(label), label)
    return label_by_key


def format_suggestions(config: ModelConfig, name: str) -> str:
    """Returns a clause with the labels that resemble `name`, or an empty string."""
    key = fold_label(name)
    label_by_key = _index_labels(config)
    similar_keys = difflib.get_close_matches(key, label_by_key, _MAX_SUGGESTION_COUNT, cutoff=0.65)
    words = {key, *key.split()} - {""}
    similar_keys += [item for item in label_by_key if item in words or (key and key in item)]
    suggestions = [repr(label_by_key[item]) for item in dict.fromkeys(similar_keys)][:_MAX_SUGGESTION_COUNT]
    return f"; did you mean {' or '.join(suggestions)}?" if suggestions else ""


def resolve_label(config: ModelConfig, name: str) -> str:
    """Returns the model's label for `name`. Raises a UserError with suggestions if there is none."""
    if name in list_detector_labels(config):
        return name
    key = fold_label(name)
    label_by_key = _index_labels(config)
    if key in label_by_key:
        return label_by_key[key]
    # An AudioSet display name is a list of synonyms, such as "Chicken, rooster".
    synonym_matches = [label for label_key, label in label_by_key.items() if key in label_key.split(", ")]
    if len(synonym_matches) == 1:
        return synonym_matches[0]
    hint = format_suggestions(config, name) or "; `edge-sc labels` lists its labels"
    raise UserError(f"the model {config.name!r} cannot detect {name!r}{hint}")


def expand_labels(config: ModelConfig, names: Iterable[str]) -> set[str]:
    """Resolves `names` and adds their refinements, under which those sounds may be reported instead."""
    labels = {resolve_label(config, name) for name in names}
    ancestors = find_ancestors(config.detectors, list_detector_labels(config))
    return labels | {label for label, general_labels in ancestors.items() if labels.intersection(general_labels)}


def select_detectors(config: ModelConfig, selection: DetectorSelection) -> list[DetectorSpec]:
    """Returns the selected detectors, with the selection's thresholds."""
    if selection.labels is None:
        labels = list_enabled_labels(config)
    else:
        known_labels = set(list_detector_labels(config))
        labels = [name if name in known_labels else resolve_label(config, name) for name in selection.labels]
    ignored_labels = {resolve_label(config, name) for name in selection.ignore}
    labels = [label for label in labels if label not in ignored_labels]
    labels += [resolve_label(config, name) for name in selection.required_labels]
    thresholds = {resolve_label(config, name): value for name, value in selection.thresholds.items()}

    detectors = []
    for label in dict.fromkeys(labels):
        detector = create_detector(config, label)
        if label in thresholds:
            detector = detector.model_copy(update={"threshold": thresholds[label]})
        detectors.append(detector)
    return detectors


def describe_detectors(config: ModelConfig, selection: DetectorSelection, text: str = "") -> list[DetectorDescription]:
    """Describes the labels that contain `text`: first the default set, then the others, each sorted by name."""
    selected_labels = {detector.label for detector in select_detectors(config, selection)}
    all_labels = list_detector_labels(config)
    labels = [label for label in all_labels if fold_label(text) in fold_label(label)]
    ancestors = find_ancestors(config.detectors, labels)
    detectable_labels = set(all_labels)
    descriptions = [
        DetectorDescription(
            label=detector.label,
            default=detector.enabled,
            on=detector.label in selected_labels,
            threshold=detector.threshold,
            evidence="measured" if detector.measured else "inherited",
            refines=next((label for label in ancestors[detector.label] if label in detectable_labels), None),
        )
        for detector in select_detectors(config, DetectorSelection(labels, thresholds=selection.thresholds))
    ]
    return sorted(descriptions, key=lambda item: (not item.default, item.label.casefold()))
