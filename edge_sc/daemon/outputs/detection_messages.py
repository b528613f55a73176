"""The outbox messages that announce the start and the end of a detection."""

from edge_sc.formats.json_values import to_json
from edge_sc.labels import GAP
from edge_sc.scenelog.outbox import DETECTION_REFERENCE_KEY, END_SUFFIX
from edge_sc.scenelog.records import OutboxMessage, WriteBatch

STARTED = "started"
ENDED = "ended"


def create_envelope(uid: str, is_start: bool, is_interrupted: bool) -> dict[str, object]:
    """The keys that describe the message itself. Its `id` is also its `event_uid` in the outbox."""
    if is_start:
        return {"id": uid, "event": STARTED, "interrupted": False}
    return {"id": uid + END_SUFFIX, "event": ENDED, "interrupted": is_interrupted}


def create_detection_reference(detection_uid: str) -> dict[str, object]:
    return {DETECTION_REFERENCE_KEY: detection_uid}


def is_interrupted(batch: WriteBatch) -> bool:
    """Whether the audio ends in this batch of a source's worker, so that the sounds closed in it may have continued."""
    return batch.open is None or batch.open.label == GAP


class DetectionMessages:
    """Announces every detection of one source to one sink. Runs on the source's worker thread."""

    def __init__(self, sink_name: str) -> None:
        self._sink_name = sink_name
        self._open_uids: set[str] = set()

    def annotate_batch(self, batch: WriteBatch) -> None:
        for uid, detection in batch.detections.items():
            if uid not in self._open_uids:
                self._open_uids.add(uid)
                batch.messages.append(self._create_message(uid, is_start=True))
                batch.messages.append(self._create_message(uid, is_interrupted=True, is_held=True))
            if not detection.is_open:
                self._open_uids.remove(uid)
                batch.messages.append(self._create_message(uid, is_interrupted=is_interrupted(batch)))

    def _create_message(
        self, uid: str, is_start: bool = False, is_interrupted: bool = False, is_held: bool = False
    ) -> OutboxMessage:
        envelope = create_envelope(uid, is_start, is_interrupted)
        payload = to_json(create_detection_reference(uid) | envelope)
        return OutboxMessage(self._sink_name, str(envelope["id"]), payload, is_held=is_held, is_urgent=is_start)
