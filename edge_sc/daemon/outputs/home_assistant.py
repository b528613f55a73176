"""Home Assistant's MQTT discovery messages."""

from collections.abc import Mapping, Sequence

from edge_sc.daemon.outputs.mqtt_topics import MqttTopics, escape_topic_level
from edge_sc.formats.palette import format_label_name
from edge_sc.labels import UNKNOWN
from edge_sc.scenelog.calibrations import CALIBRATED

# Home Assistant reserves the state `unknown` for a sensor that has no value.
_SOUND_TEMPLATE = f"{{{{ 'unrecognized' if value_json.label == '{UNKNOWN}' else value_json.label }}}}"


class DiscoveryConfigs:
    def __init__(self, prefix: str, topics: MqttTopics, source_names: Sequence[str], labels: Sequence[str]) -> None:
        self._prefix = prefix
        self._topics = topics
        self._box_id = escape_topic_level(topics.box)
        self._is_only_source = len(source_names) == 1
        self._labels = labels
        self.binary_sensor_filter = f"{prefix}/binary_sensor/{self._box_id}/+/config"

    def build_configs(self, source: str, level_unit: object) -> dict[str, dict[str, object] | None]:
        """The configuration of each of a source's entities, by topic. None removes an entity."""
        state_fields = {
            "state_topic": self._topics.format_source_topic(source, "state"),
            "availability_topic": self._topics.daemon_availability,
        }
        sound_fields = state_fields | {"value_template": _SOUND_TEMPLATE, "icon": "mdi:ear-hearing"}
        listening_fields = state_fields | {"value_template": "{{ 'ON' if value_json.listening else 'OFF' }}"}
        level_fields = state_fields | {"value_template": "{{ value_json.laeq_db }}", "state_class": "measurement"}
        relative_fields = level_fields | {"unit_of_measurement": "dBFS"}
        calibrated_fields = level_fields | {"unit_of_measurement": "dBA", "device_class": "sound_pressure"}
        is_calibrated = level_unit == CALIBRATED
        entities = [
            ("sensor", "sound", "sound", sound_fields),
            # An entity's statistics cannot change their unit, so each unit has its own entity.
            ("sensor", "level", "level", None if is_calibrated else relative_fields),
            ("sensor", "level_dba", "sound pressure level", calibrated_fields if is_calibrated else None),
            ("binary_sensor", "listening", "listening", listening_fields),
        ]
        configs = [self._build_entity(source, *entity) for entity in entities]
        return dict(configs + [self._build_label_sensor(source, label) for label in self._labels])

    def _build_label_sensor(self, source: str, label: str) -> tuple[str, dict[str, object] | None]:
        listening_availability = {
            "topic": self._topics.format_source_topic(source, "state"),
            "value_template": "{{ 'online' if value_json.listening else 'offline' }}",
        }
        fields = {
            "state_topic": self._topics.format_label_topic(source, label),
            "device_class": "sound",
            "availability": [{"topic": self._topics.daemon_availability}, listening_availability],
            "availability_mode": "all",
        }
        kind = f"detection_{escape_topic_level(label)}"
        return self._build_entity(source, "binary_sensor", kind, format_label_name(label), fields)

    def _build_entity(
        self, source: str, component: str, kind: str, name: str, fields: Mapping[str, object] | None
    ) -> tuple[str, dict[str, object] | None]:
        entity_id = f"{escape_topic_level(source)}_{kind}"
        topic = f"{self._prefix}/{component}/{self._box_id}/{entity_id}/config"
        if fields is None:
            return topic, None
        return topic, {
            "name": name[:1].upper() + name[1:] if self._is_only_source else f"{source} {name}",
            "unique_id": f"edge_sc_{self._box_id}_{entity_id}",
            "device": {"identifiers": [f"edge_sc_{self._box_id}"], "name": self._topics.box, "model": "edge-sc"},
            **fields,
        }
