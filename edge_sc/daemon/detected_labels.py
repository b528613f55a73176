"""Which labels the daemon detects: those of `[detections]`, and those that its outputs need."""

from collections.abc import Iterable

from edge_sc.engine.config import ModelConfig
from edge_sc.errors import UserError
from edge_sc.settings import Settings
from edge_sc.stream.detector_selection import DetectorSelection, expand_labels, resolve_label, select_detectors


def create_detector_selection(
    settings: Settings, config: ModelConfig, required_labels: Iterable[str] = ()
) -> DetectorSelection:
    """Raises a UserError if the model cannot detect one of the labels."""
    selection = DetectorSelection(**settings.detections.model_dump(), required_labels=tuple(required_labels))
    try:
        select_detectors(config, selection)
    except UserError as error:
        raise UserError(f"detections: {error}") from None
    return selection


def resolve_labels(config: ModelConfig, names: Iterable[str], settings_key: str) -> list[str]:
    try:
        return [resolve_label(config, name) for name in names]
    except UserError as error:
        raise UserError(f"{settings_key}: {error}") from None


def map_sensor_labels(settings: Settings, config: ModelConfig, selection: DetectorSelection) -> dict[str, set[str]]:
    """Maps the label of each MQTT ON/OFF topic to itself and its refinements."""
    labels = resolve_labels(config, settings.mqtt.labels or (), "mqtt.labels")
    if settings.mqtt.labels is None:
        labels = [detector.label for detector in select_detectors(config, selection)]
    return {label: expand_labels(config, [label]) for label in labels}
