"""Sends a test message to an alert's targets, directly and with no log."""

from collections.abc import Iterator

from edge_sc.daemon.alerts.messages import create_test_payload
from edge_sc.daemon.alerts.sink import ALERT_DELIVERY_OPTIONS, start_attempt, wait_for_attempt
from edge_sc.daemon.alerts.targets import create_targets
from edge_sc.daemon.identity import get_box_name
from edge_sc.errors import UserError
from edge_sc.settings import AlertSettings, Settings, format_suggestion


def select_alerts(settings: Settings, name: str | None) -> list[AlertSettings]:
    """Without `name`, all of them."""
    names = [alert.name for alert in settings.alert]
    if not names:
        raise UserError(f"there is no [[alert]] table in {settings.config_path or 'the settings; give --config FILE'}")
    if name is not None and name not in names:
        hint = format_suggestion(name, names) or f"; choose from: {', '.join(names)}"
        raise UserError(f"there is no alert {name!r}{hint}")
    return [alert for alert in settings.alert if name in (None, alert.name)]


def send_test_messages(settings: Settings, name: str | None) -> Iterator[tuple[str, Exception | None]]:
    """Sends to all targets in parallel. Yields each target's name, and its error or None."""
    timeout_s = ALERT_DELIVERY_OPTIONS.timeout_s
    box = get_box_name(settings.box)
    targets_by_payload = {
        create_test_payload(alert, box): create_targets(alert, settings.site.zone)
        for alert in select_alerts(settings, name)
    }
    attempts = {
        target.name: start_attempt(target, payload)
        for payload, targets in targets_by_payload.items()
        for target in targets
    }
    for target_name, attempt in attempts.items():
        yield target_name, wait_for_attempt(attempt, timeout_s)
