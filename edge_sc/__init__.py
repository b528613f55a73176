"""Listens to audio and says what is going on."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from edge_sc.errors import UserError

if TYPE_CHECKING:
    from edge_sc.classifier import Classifier, ClipResult, DetectionStream, Scores, Stream
    from edge_sc.stream.detection import Detection
    from edge_sc.stream.segment import Segment

__all__ = ["Classifier", "ClipResult", "Detection", "DetectionStream", "Scores", "Segment", "Stream", "UserError"]

# By default ONNX Runtime creates a device identifier and sends telemetry. It reads this variable at import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> Any:
    # Lazy import, so that `edge-sc --help` loads neither NumPy nor ONNX Runtime.
    if name in __all__:
        return getattr(import_module("edge_sc.classifier"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
