"""The MQTT output: a sink for the outbox's segments and detections, and a publisher of each source's state."""

import hashlib
import json
import logging
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from paho.mqtt import client as paho

from edge_sc.daemon.event_bus import EventBus
from edge_sc.daemon.events import DetectionEvent
from edge_sc.daemon.outputs.home_assistant import DiscoveryConfigs
from edge_sc.daemon.outputs.mqtt_connection import MqttConnection
from edge_sc.daemon.outputs.mqtt_state import StatePublisher
from edge_sc.daemon.outputs.mqtt_topics import MQTT_SINK_NAME, MqttTopics, escape_topic_level
from edge_sc.daemon.status import Status
from edge_sc.daemon.watchdog import Watchdog
from edge_sc.formats.urls import redact_url
from edge_sc.scenelog.outbox import PendingMessage
from edge_sc.settings import MqttSettings

logger = logging.getLogger(__name__)


class MqttSink:
    name = MQTT_SINK_NAME

    def __init__(self, connection: MqttConnection, topic_prefix: str) -> None:
        self._connection = connection
        self._topic_prefix = topic_prefix
        self._in_flight: dict[str, paho.MQTTMessageInfo] = {}  # by event uid

    def is_ready(self) -> bool:
        return self._connection.is_connected

    def send_messages(self, messages: Sequence[PendingMessage], timeout_s: float) -> Collection[str]:
        deadline_s = time.monotonic() + timeout_s
        for message in messages:
            if message.event_uid not in self._in_flight:  # paho itself resends the others after a reconnect
                self._in_flight[message.event_uid] = self._publish_payload(str(message.payload))
        acknowledged_uids = set()
        for message in messages:
            message_info = self._in_flight[message.event_uid]
            message_info.wait_for_publish(max(0.0, deadline_s - time.monotonic()))
            if message_info.is_published():
                acknowledged_uids.add(message.event_uid)
                del self._in_flight[message.event_uid]
        return acknowledged_uids

    def _publish_payload(self, payload: str) -> paho.MQTTMessageInfo:
        row = json.loads(payload)
        kind = "detection" if "detection_id" in row else "segment"
        topic = MqttTopics(self._topic_prefix, row["box"]).format_source_topic(row["source"], kind)
        message_info = self._connection.client.publish(topic, payload, qos=1)
        # If the connection has just been lost, paho keeps the message, but its return code would make waiting raise.
        message_info.rc = paho.MQTTErrorCode.MQTT_ERR_SUCCESS
        return message_info


@contextmanager
def connect_mqtt(
    settings: MqttSettings,
    status: Status,
    source_names: Sequence[str],
    sensor_labels: Mapping[str, Collection[str]],
    log_path: Path,
    event_bus: EventBus,
    watchdog: Watchdog,
) -> Iterator[MqttSink]:
    """Publishes the states of `source_names` in the background, and yields the sink for the outbox."""

    def report_state(failure_reason: str | None) -> None:
        status.is_broker_connected = failure_reason is None
        if failure_reason:
            logger.warning(
                "MQTT broker %s: %s; segments wait in the log", redact_url(str(settings.url)), failure_reason
            )

    topics = MqttTopics(settings.topic, status.box, source_names)
    # One client id per log; otherwise the broker would disconnect two daemons on one box in turn.
    log_hash = hashlib.sha256(bytes(log_path.resolve())).hexdigest()[:6]
    client_id = f"edge-sc-{escape_topic_level(status.box)}-{log_hash}"
    status.is_broker_connected = False
    with ExitStack() as stack:
        connection = stack.enter_context(closing(MqttConnection(settings, client_id, topics.box_status, report_state)))
        discovery = None
        if settings.discovery_prefix:
            # A connection has only one last will, and all daemons of a box share the topic of the first connection's.
            stack.enter_context(closing(MqttConnection(settings, f"{client_id}-ha", topics.daemon_availability)))
            discovery = DiscoveryConfigs(settings.discovery_prefix, topics, source_names, list(sensor_labels))
        publisher = StatePublisher(connection, topics, status, source_names, sensor_labels, discovery)
        stack.enter_context(event_bus.subscribe(DetectionEvent, publisher.handle_event))
        thread = threading.Thread(target=publisher.run_publish_loop, args=[watchdog], name="mqtt", daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(publisher.stop_publish_loop)
        yield MqttSink(connection, settings.topic)
