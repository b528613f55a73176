"""The payloads that no row of the log completes, and the text of a notification."""

from collections.abc import Mapping
from dataclasses import fields
from datetime import datetime, timezone, tzinfo
from typing import Any

from edge_sc.daemon.outputs.detection_messages import ENDED, STARTED
from edge_sc.formats.json_values import to_json
from edge_sc.formats.rows import escape_control_characters
from edge_sc.labels import GAP
from edge_sc.scenelog.detections import DetectionRow
from edge_sc.scenelog.records import create_uid
from edge_sc.settings import AlertSettings

TEST = "test"


def create_payload_fields(**values: object) -> dict[str, object]:
    """Every payload has the same keys; those not in `values` are null."""
    return dict.fromkeys([*(field.name for field in fields(DetectionRow)), "detection_id", "cause"]) | values


def create_test_payload(settings: AlertSettings, box: str) -> str:
    """Its label is `test`, so that a receiver that acts on the label does not take it for a real sound."""
    envelope = {"id": create_uid(), "event": TEST, "alert": settings.name, "interrupted": False}
    start = datetime.now(timezone.utc)
    return to_json(create_payload_fields(box=box, source=TEST, label=TEST, confidence=1.0, start=start) | envelope)


def _format_summary(message: Mapping[str, Any]) -> str:
    if message["event"] == TEST:
        return "test message"
    source = message["source"]
    if message["label"] == GAP:
        if message["event"] == STARTED:
            return f"no audio from {source} ({message['cause']})"
        return f"daemon stopped with no audio from {source}" if message["interrupted"] else f"{source} has audio again"
    sound = message["label"].replace("_", " ")
    if message["event"] == STARTED:
        return f"{sound} at {source}"
    return f"{source} stopped listening during {sound}" if message["interrupted"] else f"{sound} at {source} ended"


def format_notification(message: Mapping[str, Any], zone: tzinfo) -> tuple[str, str]:
    """Returns the title and the body, as plain text."""
    title = f"{message['alert']}: {_format_summary(message)}"
    start = datetime.fromisoformat(message["start"]).astimezone(zone)
    lines = [title, f"Start: {start:%Y-%m-%d %H:%M:%S %Z}"]  # some services show no title
    if message["event"] == ENDED and message["duration_s"] is not None:
        lines.append(f"Duration: {message['duration_s']:.1f} s")
    if message["detection_id"]:
        lines.append(f"Confidence: {message['confidence']:.2f}")
    if message["lafmax_db"] is not None:
        lines.append(f"LAFmax: {message['lafmax_db']:.0f} {message['level_unit']}")
    if message["clip"]:
        lines.append(f"Clip: {message['clip']}")
    elif message["clip_withheld"]:
        lines.append(f"Clip withheld: {message['clip_withheld']}")
    lines += [f"Box: {message['box']}", f"ID: {message['id']}"]
    return escape_control_characters(title), "\n".join(map(escape_control_characters, lines))
