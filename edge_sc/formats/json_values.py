"""The JSON encoding that standard output, HTTP and MQTT share."""

import json
import math
from collections.abc import Mapping
from datetime import datetime, tzinfo


def _round_float(value: float) -> float | None:
    if not math.isfinite(value):
        return None  # JSON has no NaN or Infinity
    return round(value, 6) if abs(value) >= 1e-3 else float(f"{value:.6g}")


def to_json_value(value: object, zone: tzinfo | None = None) -> object:
    """Rounds floats, and formats datetimes as ISO 8601 in `zone` (default: local time)."""
    if isinstance(value, float):
        return _round_float(value)
    if isinstance(value, datetime):
        return value.astimezone(zone).isoformat(timespec="milliseconds")
    if isinstance(value, Mapping):
        return {key: to_json_value(item, zone) for key, item in value.items()}
    if isinstance(value, list):
        return [to_json_value(item, zone) for item in value]
    return value


def to_json(value: object) -> str:
    return json.dumps(to_json_value(value))
