"""The names under which an alert's targets appear in the outbox, in errors and in metrics.

A name contains no part of the URL. So it leaks no secret, and queued messages reach a target whose URL was corrected.
"""

from edge_sc.settings import AlertSettings


def format_webhook_name(settings: AlertSettings) -> str:
    return f"alert {settings.name}, webhook"


def format_notify_name(settings: AlertSettings, index: int) -> str:
    return f"alert {settings.name}, notify[{index + 1}]"


def list_sink_names(settings: AlertSettings) -> list[str]:
    names = [format_webhook_name(settings)] if settings.webhook else []
    return names + [format_notify_name(settings, index) for index in range(len(settings.notify))]
