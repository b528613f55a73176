"""Sends one payload to a webhook or an Apprise service. URLs are secrets, so no error or log record quotes them."""

import json
import logging
import ssl
from datetime import tzinfo
from http import HTTPStatus
from typing import Protocol

from edge_sc.daemon.alerts.messages import format_notification
from edge_sc.daemon.alerts.sink_names import format_notify_name, format_webhook_name
from edge_sc.daemon.outputs.detection_messages import STARTED
from edge_sc.errors import UserError
from edge_sc.settings import AlertSettings

# These concern the message itself, so a retry cannot succeed. Others, such as 401 and 404, may be repaired.
_REJECTION_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY)
_URL_LOGGER_NAMES = ("httpx", "httpcore", "apprise", "urllib3", "requests", "requests_oauthlib", "oauthlib")


class DeliveryError(Exception):
    """Its message contains no part of the URL."""

    def __init__(self, message: str, is_permanent: bool = False) -> None:
        super().__init__(message)
        self.is_permanent = is_permanent


class Target(Protocol):
    name: str

    def send_payload(self, payload: str, timeout_s: float) -> None:
        """Raises DeliveryError unless the receiver accepted it. `timeout_s` may bound each step, not their sum."""


def _disable_url_loggers() -> None:
    for name in _URL_LOGGER_NAMES:
        url_logger = logging.getLogger(name)
        url_logger.handlers = [logging.NullHandler()]
        url_logger.propagate = False


def _describe_connection_error(error: BaseException) -> str:
    """Uses only the operating system's or OpenSSL's fixed text."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return "the TLS certificate is not trusted or not valid for this host; see ca_file"
        if isinstance(cause, TimeoutError):
            return "timed out"
        if isinstance(cause, OSError) and cause.strerror:
            return cause.strerror
        cause = cause.__cause__ or cause.__context__
    return type(error).__name__


class WebhookTarget:
    def __init__(self, settings: AlertSettings) -> None:
        import httpx

        self.name = format_webhook_name(settings)
        try:
            self._url = httpx.URL(str(settings.webhook))
        except (httpx.InvalidURL, ValueError):
            raise UserError(f"{self.name}: the URL is not valid") from None
        verify: ssl.SSLContext | bool = False  # plain HTTP needs no certificate store, which is slow to load
        if self._url.scheme == "https":
            try:
                verify = ssl.create_default_context(cafile=settings.ca_file)
            except OSError as error:
                raise UserError(f"{self.name}: cannot use ca_file {settings.ca_file}: {error.strerror}") from error
        # Created now, so that the first alert does not wait for its imports. A proxy would see the URL, and an idle
        # connection may be dead by the next alert.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self._client = httpx.Client(verify=verify, trust_env=False, limits=limits, follow_redirects=False)

    def send_payload(self, payload: str, timeout_s: float) -> None:
        import httpx

        headers = {
            "Content-Type": "application/json",
            "Idempotency-Key": json.loads(payload)["id"],
            "User-Agent": "edge-sc",
        }
        try:
            with self._client.stream(
                "POST", self._url, content=payload, headers=headers, timeout=timeout_s
            ) as response:
                status_code = response.status_code  # the body, of any size, is never read
        except httpx.HTTPError as error:
            raise DeliveryError(_describe_connection_error(error)) from None
        if not httpx.codes.is_success(status_code):
            message = f"HTTP {status_code} {httpx.codes.get_reason_phrase(status_code)}".strip()
            raise DeliveryError(message, is_permanent=status_code in _REJECTION_STATUSES)


class AppriseTarget:
    def __init__(self, settings: AlertSettings, index: int, zone: tzinfo) -> None:
        import apprise

        self.name = format_notify_name(settings, index)
        self._zone = zone
        # Without a timeout of its own Apprise sends on the calling thread, not in a pool that would delay the exit.
        asset = apprise.AppriseAsset(app_id="edge-sc", app_desc="edge-sc", async_mode=False, service_timeout=0)
        self._service = apprise.Apprise.instantiate(settings.notify[index].strip(), asset)
        if self._service is None:
            raise UserError(f"{self.name}: Apprise does not support this URL, or a part of it is missing")
        self._apprise = apprise.Apprise(self._service, asset)

    def send_payload(self, payload: str, timeout_s: float) -> None:
        message = json.loads(payload)
        title, body = format_notification(message, self._zone)
        notify_type = "warning" if message["event"] == STARTED else "info"
        if not self._apprise.notify(body, title, notify_type, body_format="text"):
            raise DeliveryError("the service is unreachable or refused the message; check the URL with `apprise -vv`")


def create_targets(settings: AlertSettings, zone: tzinfo) -> list[Target]:
    """Raises a UserError for a URL that cannot be used. Contacts nothing."""
    _disable_url_loggers()
    targets: list[Target] = [WebhookTarget(settings)] if settings.webhook else []
    return targets + [AppriseTarget(settings, index, zone) for index in range(len(settings.notify))]
