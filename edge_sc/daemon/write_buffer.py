"""The bounded buffer between the source workers and the log writer thread."""

import threading
from collections.abc import Iterable

from edge_sc.labels import GapCause
from edge_sc.scenelog.outbox import DeliveryResult
from edge_sc.scenelog.records import Run, WriteBatch, create_gap

_SEGMENTS_PER_LEVEL_BLOCK = 4  # of equal size in memory, roughly
_MAX_MESSAGES_PER_SEGMENT = 4


def _truncate_batch(batch: WriteBatch, max_segment_count: int) -> None:
    """Replaces the segments beyond `max_segment_count` by one gap, and drops the newest of the other records."""
    if len(batch.ended) > max_segment_count + 1:
        gap = create_gap(batch.ended[max_segment_count].start_s, batch.ended[-1].end_s, GapCause.LOG_UNWRITABLE)
        batch.ended[max_segment_count:] = [gap]
    del batch.events[max_segment_count:]
    del batch.clips[_MAX_MESSAGES_PER_SEGMENT * max_segment_count :]
    del batch.messages[_MAX_MESSAGES_PER_SEGMENT * max_segment_count :]
    while len(batch.detections) > max_segment_count:
        batch.detections.popitem()
    while len(batch.blocks) > max_segment_count // _SEGMENTS_PER_LEVEL_BLOCK:
        batch.blocks.popitem()


class WriteBuffer:
    """Thread-safe. No method waits for the disk."""

    def __init__(self, max_segment_count: int) -> None:
        """`max_segment_count` applies to each run."""
        self._max_segment_count = max_segment_count
        self._lock = threading.Lock()
        self._batches: dict[Run, WriteBatch] = {}
        self._delivery_results: list[DeliveryResult] = []

    def add_batch(self, run: Run, batch: WriteBatch) -> None:
        with self._lock:
            buffered_batch = self._batches.setdefault(run, WriteBatch())
            buffered_batch.extend(batch)
            _truncate_batch(buffered_batch, self._max_segment_count)

    def take_batches(self) -> dict[Run, WriteBatch]:
        with self._lock:
            batches = self._batches
            self._batches = {}
        return batches

    def restore_batches(self, batches: dict[Run, WriteBatch]) -> None:
        """Puts batches that could not be written in front of those added since."""
        with self._lock:
            for run, later_batch in self._batches.items():
                batches.setdefault(run, WriteBatch()).extend(later_batch)
            self._batches = batches

    def halve_batches(self) -> bool:
        """Gives up the newer half of the records. Returns False if only a segment and a gap per run were left."""
        with self._lock:
            sizes = [
                max(len(batch.ended) - 1, len(batch.detections), _SEGMENTS_PER_LEVEL_BLOCK * len(batch.blocks))
                for batch in self._batches.values()
            ]
            max_size = max(sizes, default=0)
            for batch in self._batches.values():
                _truncate_batch(batch, max(1, max_size // 2))
        return max_size > 1

    def add_delivery_results(self, results: Iterable[DeliveryResult]) -> None:
        with self._lock:
            self._delivery_results += results

    def get_delivery_results(self) -> list[DeliveryResult]:
        """They stay buffered until they are committed, so that a delivery thread does not send them again."""
        with self._lock:
            return list(self._delivery_results)

    def remove_delivery_results(self, count: int) -> None:
        with self._lock:
            del self._delivery_results[:count]
