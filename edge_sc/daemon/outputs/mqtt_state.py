"""Publishes each source's retained MQTT state. Nothing is queued: a reconnect resends the latest."""

import json
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from paho.mqtt import client as paho

from edge_sc.daemon.event_bus import EventQueue
from edge_sc.daemon.events import DetectionEvent, DetectionStarted
from edge_sc.daemon.outputs.home_assistant import DiscoveryConfigs
from edge_sc.daemon.outputs.mqtt_connection import MqttConnection
from edge_sc.daemon.outputs.mqtt_topics import MqttTopics
from edge_sc.daemon.status import Status
from edge_sc.daemon.watchdog import Watchdog
from edge_sc.formats.json_values import to_json

_POLL_INTERVAL_S = 1.0
_REFRESH_INTERVAL_S = 10.0


class StatePublisher:
    def __init__(
        self,
        connection: MqttConnection,
        topics: MqttTopics,
        status: Status,
        source_names: Sequence[str],
        sensor_labels: Mapping[str, Collection[str]],
        discovery: DiscoveryConfigs | None,
    ) -> None:
        """`sensor_labels` maps the label of each ON/OFF topic to the detected labels that switch it on."""
        self._connection = connection
        self._client = connection.client
        self._topics = topics
        self._status = status
        self._sensor_labels = sensor_labels
        self._discovery = discovery
        self._events = EventQueue[DetectionEvent]()
        self._wake_event = threading.Event()
        self._is_stopping = False
        # By source, the label of each open detection by its id. From events, so the log has every one of them.
        self._open_labels: dict[str, dict[str, str]] = {name: {} for name in source_names}

        # As published since the latest connect.
        self._connection_count = 0
        self._level_units: dict[str, object] = {}
        self._state_keys: dict[str, object] = {}
        self._sensor_states: dict[tuple[str, str], bool] = {}
        self._refresh_times_s: dict[str, float] = {}

    def handle_event(self, event: DetectionEvent) -> None:
        if event.source in self._open_labels:
            self._events.put(event)
            self._wake_event.set()

    def run_publish_loop(self, watchdog: Watchdog) -> None:
        with watchdog.monitor_thread("MQTT state") as send_heartbeat:
            while not self._is_stopping:
                self._wake_event.wait(_POLL_INTERVAL_S)
                self._wake_event.clear()
                send_heartbeat()
                self._publish_changes()
            self._connection.wait_for_first_attempt()  # a short run may end before it
            self._publish_changes()

    def stop_publish_loop(self) -> None:
        self._is_stopping = True
        self._wake_event.set()

    def _publish_changes(self) -> None:
        events = self._events.drain()
        # Onsets first, so that `alarm` stays on when `smoke_alarm` replaces it.
        for event in sorted(events, key=lambda event: not isinstance(event, DetectionStarted)):
            if isinstance(event, DetectionStarted):
                self._open_labels[event.source][event.row.id] = event.row.label
            else:
                self._open_labels[event.source].pop(event.row.id, None)
            if self._connection.is_connected:
                self._publish_sensors(event.source)
        if not self._connection.is_connected:
            return
        if self._connection_count != self._connection.connection_count:
            self._handle_reconnect()
        for name in self._open_labels:
            state = self._status.get_source_state(self._status.sources[name], self._open_labels[name])
            self._publish_discovery(name, state["level_unit"])
            self._publish_state(name, state)

    def _handle_reconnect(self) -> None:
        self._connection_count = self._connection.connection_count
        self._level_units.clear()
        self._state_keys.clear()
        self._sensor_states.clear()
        for name in self._open_labels:
            self._publish_sensors(name)
        if self._discovery:
            self._client.on_message = self._remove_stale_sensor
            self._client.subscribe(self._discovery.binary_sensor_filter)

    def _remove_stale_sensor(self, client: paho.Client, _data: object, message: paho.MQTTMessage) -> None:
        """Deletes the retained sensor of a label that an earlier run detected at one of these sources."""
        with suppress(ValueError, KeyError, TypeError, AttributeError):  # empty, or not a message of this program
            state_topic = json.loads(message.payload)["state_topic"]
            for name in self._open_labels:
                if not state_topic.startswith(self._topics.format_source_topic(name, "detection/")):
                    continue
                if all(state_topic != self._topics.format_label_topic(name, label) for label in self._sensor_labels):
                    client.publish(message.topic, qos=1, retain=True)
                    client.publish(state_topic, qos=1, retain=True)

    def _publish_sensors(self, name: str) -> None:
        open_labels = set(self._open_labels[name].values())
        for label, detected_labels in self._sensor_labels.items():
            is_on = not open_labels.isdisjoint(detected_labels)
            if is_on != self._sensor_states.get((name, label)):
                self._client.publish(
                    self._topics.format_label_topic(name, label), "ON" if is_on else "OFF", retain=True
                )
                self._sensor_states[name, label] = is_on

    def _publish_discovery(self, name: str, level_unit: object) -> None:
        if not self._discovery or level_unit == self._level_units.get(name):
            return
        for topic, config in self._discovery.build_configs(name, level_unit).items():
            # QoS 0: thousands of entities must not queue in front of the outbox, and a reconnect resends them.
            self._client.publish(topic, to_json(config) if config else None, retain=True)
        self._level_units[name] = level_unit

    def _publish_state(self, name: str, state: dict[str, object]) -> None:
        key = (state["label"], state["listening"], tuple(self._open_labels[name]))
        if key == self._state_keys.get(name) and time.monotonic() < self._refresh_times_s[name]:
            return
        self._client.publish(self._topics.format_source_topic(name, "state"), to_json(state), retain=True)
        self._state_keys[name] = key
        self._refresh_times_s[name] = time.monotonic() + _REFRESH_INTERVAL_S
