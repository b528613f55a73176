"""Adapts a target to the outbox: a hard timeout for each attempt, and the outcome in the daemon's status."""

import logging
import threading
from collections.abc import Collection, Sequence
from concurrent.futures import Future, wait

from edge_sc.daemon.alerts.targets import DeliveryError, Target
from edge_sc.daemon.outputs.delivery import DeliveryOptions
from edge_sc.daemon.status import SinkStatus
from edge_sc.formats.backoff import ExponentialBackoff
from edge_sc.scenelog.outbox import PendingMessage

ALERT_DELIVERY_OPTIONS = DeliveryOptions(
    batch_size=1, timeout_s=20.0, backoff=ExponentialBackoff(initial_delay_s=1.0, max_delay_s=30.0), is_round_robin=True
)

logger = logging.getLogger(__name__)


def start_attempt(target: Target, payload: str) -> Future[DeliveryError | None]:
    """Sends on a daemon thread, because name resolution and a server that trickles bytes ignore socket timeouts."""
    future: Future[DeliveryError | None] = Future()

    def send_payload() -> None:
        try:
            target.send_payload(payload, ALERT_DELIVERY_OPTIONS.timeout_s)
            future.set_result(None)
        except DeliveryError as error:
            future.set_result(error)
        except Exception as error:  # its message may quote the URL
            future.set_result(DeliveryError(type(error).__name__))

    threading.Thread(target=send_payload, name=target.name, daemon=True).start()
    return future


def wait_for_attempt(attempt: Future[DeliveryError | None], timeout_s: float) -> DeliveryError | None:
    """Returns None if the receiver accepted the message."""
    wait([attempt], timeout_s)
    return attempt.result() if attempt.done() else DeliveryError("timed out")


class AlertSink:
    def __init__(self, target: Target, status: SinkStatus) -> None:
        self.name = target.name
        self._target = target
        self._status = status
        # By event uid. The retry of an attempt that timed out waits for it again, so a slow success is not repeated.
        self._attempts: dict[str, Future[DeliveryError | None]] = {}

    def is_ready(self) -> bool:
        return True

    def send_messages(self, messages: Sequence[PendingMessage], timeout_s: float) -> Collection[str]:
        return [message.event_uid for message in messages if self._send_message(message, timeout_s)]

    def _send_message(self, message: PendingMessage, timeout_s: float) -> bool:
        """Returns whether the message needs no further attempt."""
        self._attempts = {uid: other for uid, other in self._attempts.items() if not (other.done() and other.result())}
        attempt = self._attempts.pop(message.event_uid, None)
        attempt = attempt or start_attempt(self._target, str(message.payload))
        error = wait_for_attempt(attempt, timeout_s)
        if error is None:
            self._record_success()
            return True
        self._attempts[message.event_uid] = attempt
        self._status.failure_count += 1
        self._status.error = f"delivery failed: {error}"
        action = "the message is dropped" if error.is_permanent else "retrying"
        logger.warning("%s: %s; %s", self.name, self._status.error, action)
        return error.is_permanent

    def _record_success(self) -> None:
        if self._status.error:
            logger.info("%s: delivery works again", self.name)
        self._status.error = None
        self._status.delivered_count += 1
