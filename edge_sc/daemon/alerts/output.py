"""The alert output of one daemon: a rule tracker for each live source, and a delivery thread for each target."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from datetime import tzinfo
from pathlib import Path

from edge_sc.daemon.alerts.rules import AlertRule
from edge_sc.daemon.alerts.sink import ALERT_DELIVERY_OPTIONS, AlertSink
from edge_sc.daemon.alerts.source_alerts import SourceAlerts
from edge_sc.daemon.alerts.targets import create_targets
from edge_sc.daemon.clock import Clock
from edge_sc.daemon.log_writer_thread import LogWriterThread
from edge_sc.daemon.outputs.delivery import DeliveryThread
from edge_sc.daemon.status import SinkStatus, Status
from edge_sc.errors import UserError
from edge_sc.scenelog.alert_history import read_last_alert_times
from edge_sc.scenelog.database import open_read_only

logger = logging.getLogger(__name__)


class AlertOutput:
    def __init__(self, rules: Sequence[AlertRule], status: Status, clock: Clock, zone: tzinfo) -> None:
        """Raises a UserError for a target that cannot be used."""
        self._rules = rules
        self._status = status
        self._clock = clock
        self._zone = zone
        targets = [target for rule in rules for target in create_targets(rule.settings, zone)]
        status.alert_sinks = {target.name: SinkStatus() for target in targets}
        self._sinks = [AlertSink(target, status.alert_sinks[target.name]) for target in targets]

    def create_deliveries(self, writer: LogWriterThread) -> list[DeliveryThread]:
        utc = self._status.utc
        return [
            DeliveryThread(sink, writer.path, writer.buffer, utc, ALERT_DELIVERY_OPTIONS, writer.request_flush)
            for sink in self._sinks
        ]

    def add_source(self, name: str, log_path: Path) -> SourceAlerts:
        rules = [rule for rule in self._rules if rule.applies_to_source(name)]
        if self._status.get_calibration_offset_db(name) is None:
            for rule in rules:
                if (rule.settings.min_level_db or 0) > 0:
                    message = "alert %s: %s is not calibrated, so its levels are in dBFS and stay below min_level_db"
                    logger.warning(message, rule.settings.name, name)
        return SourceAlerts(rules, name, self._status, self._zone, self._read_last_fire_times(name, log_path))

    def _read_last_fire_times(self, source_name: str, log_path: Path) -> dict[str, float]:
        """On the daemon's clock. A time in the future, as after a reboot without a date, suppresses no alert."""
        now_us = self._status.utc.get_time_us()
        now_s = self._clock.get_time_s()
        since_us = now_us - round(1e6 * max(rule.settings.cooldown_s for rule in self._rules))
        times_us = {}
        with suppress(UserError), open_read_only(log_path) as connection:  # the writer reports log errors
            times_us = read_last_alert_times(connection, self._status.box, source_name, since_us)
        return {key: now_s + (time_us - now_us) / 1e6 for key, time_us in times_us.items() if time_us <= now_us}
