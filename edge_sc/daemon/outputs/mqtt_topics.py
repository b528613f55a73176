"""MQTT topic names."""

import hashlib
import re
from collections.abc import Sequence

MQTT_SINK_NAME = "mqtt"  # stored in the outbox
_MAX_LEVEL_LENGTH = 60


def escape_topic_level(name: str) -> str:
    """Valid as a topic level and in Home Assistant's ids. Distinct names stay distinct."""
    escaped = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_")[-_MAX_LEVEL_LENGTH:]
    if escaped == name:
        return name
    return f"{escaped}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:6]}"


class MqttTopics:
    def __init__(self, prefix: str, box: str, source_names: Sequence[str] = ()) -> None:
        """`source_names` are those of this daemon, and distinguish it from others on the same box."""
        self.box = box
        self._box_topic = f"{prefix}/{escape_topic_level(box)}"
        self.box_status = f"{self._box_topic}/status"
        sources_hash = hashlib.sha256(ascii(sorted(source_names)).encode()).hexdigest()[:6]
        self.daemon_availability = f"{self._box_topic}/availability-{sources_hash}"

    def format_source_topic(self, source: str, kind: str) -> str:
        return f"{self._box_topic}/{escape_topic_level(source)}/{kind}"

    def format_label_topic(self, source: str, label: str) -> str:
        return self.format_source_topic(source, f"detection/{escape_topic_level(label)}")
