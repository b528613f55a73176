"""A connection to the broker that reconnects by itself, and keeps one availability topic current."""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion

from edge_sc.errors import UserError
from edge_sc.settings import MqttSettings

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
_KEEP_ALIVE_S = 30
_RECONNECT_DELAYS_S = (1, 15)  # initial, maximum
_FIRST_CONNECT_TIMEOUT_S = 5.0
_OFFLINE_TIMEOUT_S = 2.0


def _create_client(settings: MqttSettings, client_id: str) -> paho.Client:
    client = paho.Client(CallbackAPIVersion.VERSION2, client_id)
    url = urlsplit(str(settings.url))
    if url.username:
        client.username_pw_set(unquote(url.username), unquote(url.password or ""))
    if url.scheme == "mqtts":
        try:
            client.tls_set(str(settings.ca_file) if settings.ca_file else None)
        except OSError as error:
            raise UserError(f"mqtt.ca_file: cannot use {settings.ca_file}: {error.strerror}") from error
    client.reconnect_delay_set(*_RECONNECT_DELAYS_S)
    client.connect_async(str(url.hostname), url.port or _DEFAULT_PORTS[url.scheme], _KEEP_ALIVE_S)
    return client


class MqttConnection:
    def __init__(
        self,
        settings: MqttSettings,
        client_id: str,
        availability_topic: str,
        report_state: Callable[[str | None], object] = lambda _: None,
    ) -> None:
        """`report_state` receives None after a connect, and the reason after a failure, on the network thread."""
        self._availability_topic = availability_topic
        self._report_state = report_state
        self._first_attempt_event = threading.Event()
        self.is_connected = False
        self.connection_count = 0
        self.client = _create_client(settings, client_id)
        self.client.will_set(availability_topic, "offline", qos=1, retain=True)
        self.client.on_connect = self._handle_connect
        self.client.on_disconnect = self._handle_disconnect
        self.client.on_connect_fail = self._handle_connect_failure
        self.client.loop_start()

    def wait_for_first_attempt(self) -> None:
        self._first_attempt_event.wait(_FIRST_CONNECT_TIMEOUT_S)

    def close(self) -> None:
        if self.is_connected:
            with suppress(RuntimeError):  # the connection has just been lost
                message_info = self.client.publish(self._availability_topic, "offline", qos=1, retain=True)
                message_info.wait_for_publish(_OFFLINE_TIMEOUT_S)
        self.client.disconnect()

    def _set_state(self, failure_reason: str | None) -> None:
        self.is_connected = failure_reason is None
        self._report_state(failure_reason)
        self._first_attempt_event.set()

    def _handle_connect(self, client: paho.Client, _data: object, _flags: object, reason: Any, _: object) -> None:
        if reason.is_failure:
            self._set_state(f"connection refused ({reason})")
            return
        client.publish(self._availability_topic, "online", qos=1, retain=True)
        self.connection_count += 1
        self._set_state(None)

    def _handle_disconnect(self, _client: object, _data: object, _flags: object, reason: Any, _: object) -> None:
        if reason.is_failure and self.is_connected:
            self._set_state("connection lost")

    def _handle_connect_failure(self, *_: object) -> None:
        self._set_state(f"cannot connect ({sys.exc_info()[1]})")  # paho calls this inside its `except` block
