"""Adds the alert messages of one live source to its write batches, so that both commit in one transaction."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import tzinfo

from edge_sc.daemon.alerts.messages import create_payload_fields
from edge_sc.daemon.alerts.rules import AlertRule, AlertTracker, AlertTransition, Occurrence
from edge_sc.daemon.alerts.sink_names import list_sink_names
from edge_sc.daemon.outputs.detection_messages import create_detection_reference, create_envelope, is_interrupted
from edge_sc.daemon.status import Status
from edge_sc.formats.json_values import to_json
from edge_sc.labels import GAP
from edge_sc.scenelog.alert_history import ALERT_KIND
from edge_sc.scenelog.records import DiagnosticRecord, OutboxMessage, SegmentRecord, WriteBatch, create_uid

_ID_LENGTH = 32

logger = logging.getLogger(__name__)


class SourceAlerts:
    """Runs on the source's worker thread."""

    def __init__(
        self,
        rules: Sequence[AlertRule],
        source_name: str,
        status: Status,
        zone: tzinfo,
        last_fire_times_s: Mapping[str, float] | None = None,
    ) -> None:
        self._source_name = source_name
        self._status = status
        self._open_gap: Occurrence | None = None
        self.tracker = AlertTracker(
            rules,
            lambda time_s: status.utc.to_datetime(time_s).astimezone(zone),
            last_fire_times_s,
        )

    def annotate_batch(self, batch: WriteBatch) -> None:
        if batch.first_segment or batch.detections:
            self._process_occurrences(self._list_detections(batch) + self._list_gaps(batch), batch)

    def close(self) -> WriteBatch:
        """Returns the messages that end the alerts of a gap that lasts until the daemon stops."""
        batch = WriteBatch()
        if self._open_gap:
            self._process_occurrences([replace(self._open_gap, is_open=False, is_interrupted=True)], batch)
            self._open_gap = None
        return batch

    def _list_detections(self, batch: WriteBatch) -> list[Occurrence]:
        offset_db = self._status.get_calibration_offset_db(self._source_name) or 0
        return [
            Occurrence(
                uid=detection.uid,
                label=detection.label,
                start_s=detection.start_s,
                end_s=detection.end_s,
                is_open=detection.is_open,
                confidence=detection.confidence,
                level_db=None if detection.lafmax_dbfs is None else detection.lafmax_dbfs + offset_db,
                is_interrupted=is_interrupted(batch),
            )
            for detection in batch.detections.values()
        ]

    def _list_gaps(self, batch: WriteBatch) -> list[Occurrence]:
        """Adjacent gaps with different causes are one occurrence, which ends only when audio is classified again."""
        occurrences = []
        for segment in [*batch.ended, batch.open] if batch.open else batch.ended:
            if segment.label == GAP:
                self._open_gap = self._extend_gap(segment)
                occurrences.append(self._open_gap)
            elif self._open_gap:
                occurrences.append(replace(self._open_gap, is_open=False))
                self._open_gap = None
        return occurrences

    def _extend_gap(self, segment: SegmentRecord) -> Occurrence:
        gap = self._open_gap or Occurrence(create_uid(), GAP, segment.start_s, segment.end_s, is_open=True)
        return replace(gap, end_s=segment.end_s, cause=str(segment.cause))

    def _process_occurrences(self, occurrences: Sequence[Occurrence], batch: WriteBatch) -> None:
        for transition in self.tracker.process_occurrences(occurrences):
            rule = transition.rule
            occurrence = transition.occurrence
            if transition.is_start:
                logger.info("%s: alert %s fired for %s", self._source_name, rule.settings.name, occurrence.label)
                cooldown_key = rule.format_cooldown_key(occurrence.label)
                batch.events.append(DiagnosticRecord(occurrence.end_s, ALERT_KIND, occurrence.confidence, cooldown_key))
                batch.messages += self._create_messages(transition)
            if rule.settings.send_end:
                # The held message ends the alert if the daemon is killed before it can replace that message.
                batch.messages += self._create_messages(replace(transition, is_start=False), transition.is_start)

    def _create_messages(self, transition: AlertTransition, is_held: bool = False) -> list[OutboxMessage]:
        settings = transition.rule.settings
        occurrence = transition.occurrence
        alert_uid = hashlib.sha256(f"{transition.first_uid}/{settings.name}".encode()).hexdigest()[:_ID_LENGTH]
        envelope = create_envelope(alert_uid, transition.is_start, is_held or occurrence.is_interrupted)
        if occurrence.label == GAP:
            fields = self._create_gap_fields(occurrence, has_end=not transition.is_start and not is_held)
        else:
            fields = create_detection_reference(occurrence.uid)
        payload = to_json(fields | envelope | {"alert": settings.name, "cause": occurrence.cause})
        expires_s = occurrence.end_s + settings.expiry_s
        return [
            OutboxMessage(sink, str(envelope["id"]), payload, expires_s, is_held=is_held, is_urgent=True)
            for sink in list_sink_names(settings)
        ]

    def _create_gap_fields(self, gap: Occurrence, has_end: bool) -> dict[str, object]:
        utc = self._status.utc
        return create_payload_fields(
            box=self._status.box,
            source=self._source_name,
            label=GAP,
            start=utc.to_datetime(gap.start_s),
            end=utc.to_datetime(gap.end_s) if has_end else None,
            duration_s=gap.end_s - gap.start_s if has_end else None,
        )
