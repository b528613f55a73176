"""A model configuration and a stream with scripted logits and detections."""

from datetime import timedelta
from types import SimpleNamespace

import numpy as np

from benchmarks.fixtures import NOON
from edge_sc.engine.config import DetectorSpec
from edge_sc.engine.model_directory import open_model
from edge_sc.scenelog.records import DetectionRecord, SegmentRecord, WriteBatch
from edge_sc.stream.decision import logit

RATE_HZ = 1000
HOP_S = 0.5
DETECTION_LAG_S = 2
LABELS = ("dog", "alarm", "speech", "crowd")
CONFIG = open_model("light").config.model_copy(
    update={
        "outputs": LABELS,
        "detection_outputs": (*LABELS, "smoke_alarm", "Helicopter"),
        "detectors": (DetectorSpec(label="smoke_alarm", refines="alarm"),),
        "speech_guard_threshold": 0.2,
        "detector_defaults": type(open_model("light").config.detector_defaults)(),
    }
)


def to_datetime(time_s):
    return NOON + timedelta(seconds=time_s)


def create_ramp(start_s, end_s):
    """Each sample is its time in kiloseconds."""
    return (np.arange(round(start_s * RATE_HZ), round(end_s * RATE_HZ)) / RATE_HZ / 1000).astype(np.float32)


def create_decision(start_s, **confidences):
    logits = np.full(CONFIG.logit_count, -10, np.float32)
    for label, confidence in confidences.items():
        logits[len(LABELS) + CONFIG.detection_outputs.index(label)] = logit(confidence)
    return SimpleNamespace(start_s=start_s, end_s=start_s + HOP_S, logits=logits)


def generate_stream(duration_s, detections=(), confidences_by_time=None, segments=(), origin_s=0):
    """Yields a result and a batch for each hop. A detection is (uid, label, start_s, end_s)."""
    closed_uids = set()
    hop_count = round(duration_s / HOP_S)
    for hop_index in range(hop_count):
        start_s = hop_index * HOP_S
        time_s = start_s + HOP_S
        is_final = hop_index == hop_count - 1
        batch = WriteBatch(open=SegmentRecord(origin_s, origin_s + time_s, time_s, "dog", 0.9))
        for uid, label, onset_s, offset_s in detections:
            if uid not in closed_uids and (is_final or time_s >= onset_s + DETECTION_LAG_S):
                is_open = not is_final and time_s < offset_s + DETECTION_LAG_S
                end_s = min(offset_s, time_s)
                batch.detections[uid] = DetectionRecord(uid, origin_s + onset_s, origin_s + end_s, label, 0.9, is_open)
                if not is_open:
                    closed_uids.add(uid)
        result = SimpleNamespace(
            audio=create_ramp(start_s, time_s),
            decisions=[create_decision(start_s, **(confidences_by_time or {}).get(start_s, {}))],
            closed_segments=[segment for segment in segments if start_s < segment.end_s <= time_s],
            open_segment=None,
            is_final=is_final,
        )
        yield result, batch
