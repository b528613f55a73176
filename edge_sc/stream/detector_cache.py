"""Reuses each model's latest detectors. For a file of a few seconds, building them costs more than running them."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from edge_sc.engine.config import DetectorSpec
from edge_sc.engine.detectors import DetectorScorer
from edge_sc.engine.model import Model
from edge_sc.stream.detector_selection import DetectorSelection, select_detectors


class _CacheEntry(NamedTuple):
    key: tuple[object, ...]
    detectors: list[DetectorSpec]
    scorer: DetectorScorer | None


_entries: WeakKeyDictionary[Model, _CacheEntry] = WeakKeyDictionary()


def get_detectors(model: Model, selection: DetectorSelection) -> tuple[list[DetectorSpec], DetectorScorer | None]:
    """Returns the selected detectors and, unless there are none, their scorer."""
    key = (  # of copies, since the selection's collections may be mutable
        model.config,
        None if selection.labels is None else tuple(selection.labels),
        tuple(selection.ignore),
        tuple(selection.thresholds.items()),
        tuple(selection.required_labels),
    )
    entry = _entries.get(model)
    if entry is None or entry.key != key:
        detectors = select_detectors(model.config, selection)
        entry = _CacheEntry(key, detectors, DetectorScorer(model.config, detectors) if detectors else None)
        _entries[model] = entry
    return list(entry.detectors), entry.scorer
