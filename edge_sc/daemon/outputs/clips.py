"""The clip output: recorders on the inference threads, and one thread that encodes and writes their clips."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from edge_sc.clips import outcomes
from edge_sc.clips.clip_file import Clip, format_clip_name
from edge_sc.clips.lookup import find_clip
from edge_sc.clips.recorder import ClipRecorder, add_clip_outcome
from edge_sc.clips.selection import ClipSelection, select_clip_labels
from edge_sc.clips.store import ClipStore, create_clip_directory
from edge_sc.daemon.sample_clock import SampleClock
from edge_sc.engine.config import ModelConfig
from edge_sc.errors import StorageError, format_error
from edge_sc.formats.directories import PRIVATE_DIRECTORY_MODE
from edge_sc.scenelog.clips import create_directory_record, read_named_clips
from edge_sc.scenelog.records import ClipRecord, WriteBatch
from edge_sc.settings import ClipSettings

_MAX_QUEUED_BYTES = 256 * 2**20  # of samples; an empty queue accepts a clip of any size

logger = logging.getLogger(__name__)


class _ClipQueue:
    """Thread-safe, and bounded by the size of the samples."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._items: deque[tuple[SourceClips, Clip]] = deque()
        self._size_bytes = 0
        self._is_closed = False

    def put_clip(self, source: "SourceClips", clip: Clip, may_block: bool) -> bool:
        """Returns False if the queue is full or closed."""

        def has_capacity() -> bool:
            return not self._items or self._size_bytes + clip.samples.nbytes <= _MAX_QUEUED_BYTES

        with self._condition:
            if not self._condition.wait_for(has_capacity, None if may_block else 0) or self._is_closed:
                return False
            self._items.append((source, clip))
            self._size_bytes += clip.samples.nbytes
            self._condition.notify_all()
        return True

    def take_clip(self) -> "tuple[SourceClips, Clip] | None":
        """Blocks. Returns None once the queue is closed and empty."""
        with self._condition:
            self._condition.wait_for(lambda: self._items or self._is_closed)
            if not self._items:
                return None
            source, clip = self._items.popleft()
            self._size_bytes -= clip.samples.nbytes
            self._condition.notify_all()
        return source, clip

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()


@dataclass
class SourceClips:
    """The clips of one source. Its methods run on that source's worker thread."""

    output: "ClipOutput"
    name: str
    to_datetime: Callable[[float], datetime]  # from the run's clock
    submit_batch: Callable[[WriteBatch], object]  # thread-safe, and never blocks
    is_live: bool

    def __post_init__(self) -> None:
        self._recorder: ClipRecorder | None = None
        self._finished_clips: list[Clip] = []
        self._is_first_batch = True

    def create_recorder(self, rate_hz: float, sample_clock: SampleClock) -> ClipRecorder:
        output = self.output
        self._recorder = ClipRecorder(
            output.settings, output.selection, output.config, rate_hz, sample_clock.to_clock_s, self._create_name
        )
        return self._recorder

    def annotate_batch(self, batch: WriteBatch) -> None:
        """Call it on each batch before it is submitted, and `queue_finished_clips` after."""
        if self._is_first_batch and batch.first_segment:
            self._is_first_batch = False
            batch.events.append(create_directory_record(batch.first_segment.start_s, self.output.directory))
            batch.clips += self.output.recovered_records
        if self._recorder is None:
            return
        finished = self._recorder.process_batch(batch)
        self._finished_clips += finished.recorded
        for clip in finished.withheld:
            count = self.output.count_outcome(self.name, outcomes.SPEECH)
            message = "%s: withheld a clip of %s, because it may contain speech (%d since the start)"
            logger.info(message, self.name, clip.label, count)

    def queue_finished_clips(self) -> None:
        """Separate from `annotate_batch`, so that a clip's outcome cannot reach the log before its detection."""
        for clip in self._finished_clips:
            self.output.queue_clip(self, clip)
        self._finished_clips.clear()

    def _create_name(self, start_s: float, label: str) -> str:
        return format_clip_name(self.to_datetime(start_s), self.name, label)


def _recover_pending_clips(log_path: Path, directory: Path) -> list[ClipRecord]:
    """Returns the outcomes of the clips that were pending when an earlier daemon was killed."""
    try:
        names_by_uid = read_named_clips(log_path, outcomes.PENDING)
        return [
            ClipRecord(uid, name)
            if find_clip(name, log_path, directory)
            else ClipRecord(uid, None, outcomes.INTERRUPTED)
            for uid, name in names_by_uid.items()
        ]
    except StorageError:  # a new log; the log writer reports any other cause
        return []


class ClipOutput:
    def __init__(self, settings: ClipSettings, selection: ClipSelection, config: ModelConfig, log_path: Path) -> None:
        self.settings = settings
        self.selection = selection
        self.config = config
        self.directory = settings.get_directory(log_path)
        self.recovered_records = _recover_pending_clips(log_path, self.directory)
        self._store = ClipStore(self.directory, round(settings.quota_mb * 1e6), log_path, self._report_deletion)
        self._sources: list[SourceClips] = []
        self._counts: Counter[tuple[str, str]] = Counter()
        self._counts_lock = threading.Lock()
        self._queue = _ClipQueue()
        self._thread = threading.Thread(target=self._write_clips, name="clips", daemon=True)
        self._thread.start()

    def add_source(
        self,
        name: str,
        to_datetime: Callable[[float], datetime],
        submit_batch: Callable[[WriteBatch], object],
        is_live: bool = True,
    ) -> SourceClips:
        """With a full queue, a live source drops the clip, and any other source waits for the disk."""
        source = SourceClips(self, name, to_datetime, submit_batch, is_live)
        self._sources.append(source)
        return source

    def count_outcome(self, source_name: str, outcome: str) -> int:
        """Returns the new count."""
        with self._counts_lock:
            self._counts[source_name, outcome] += 1
            return self._counts[source_name, outcome]

    def get_counts(self) -> dict[tuple[str, str], int]:
        """Returns the number of clips since the start, by source name and outcome."""
        with self._counts_lock:
            return dict(self._counts)

    def queue_clip(self, source: SourceClips, clip: Clip) -> None:
        if not self._queue.put_clip(source, clip, may_block=not source.is_live):
            logger.warning("A clip was not saved: %d MiB of clips are waiting for the disk", _MAX_QUEUED_BYTES >> 20)
            self._report_outcome(source, clip, outcomes.OVERLOAD)

    def free_disk_space(self) -> None:
        """For the log's writer, after a write has failed on a full disk."""
        with suppress(OSError):
            self._store.free_disk_space()

    def close(self) -> None:
        """Writes the queued clips first. Call it before the log writers close; further calls do nothing."""
        self._queue.close()
        self._thread.join()

    def _report_outcome(self, source: SourceClips, clip: Clip, outcome: str, saved_name: str | None = None) -> None:
        self.count_outcome(source.name, outcome)
        batch = WriteBatch()
        add_clip_outcome(batch, clip, outcome, saved_name)
        source.submit_batch(batch)

    def _report_deletion(self, detection_uid: str) -> None:
        """Every source gets the record: it must follow the row's earlier records, whichever source buffers those."""
        for source in self._sources:
            source.submit_batch(WriteBatch(clips=[ClipRecord(detection_uid, None, outcomes.DELETED)]))

    def _write_clips(self) -> None:
        for source, clip in iter(self._queue.take_clip, None):
            try:
                path = self._store.save_clip(clip)
            except Exception as error:  # the thread must survive, or `close` and file sources would block forever
                logger.warning("A clip was not saved: %s", getattr(error, "strerror", None) or format_error(error))
                self._report_outcome(source, clip, outcomes.DISK_ERROR)
                continue
            if path:
                self._report_outcome(source, clip, outcomes.SAVED, path.name)
            else:
                self._report_outcome(source, clip, outcomes.QUOTA)


@contextmanager
def open_clip_output(
    settings: ClipSettings, config: ModelConfig, log_path: Path, detected_labels: Collection[str]
) -> Iterator[ClipOutput]:
    selection = select_clip_labels(settings, config, detected_labels)
    directory = settings.get_directory(log_path)
    create_clip_directory(directory)
    if settings.folder is None:  # ours, but possibly from a version that left it world-readable
        with suppress(OSError):  # FAT has no permission bits
            directory.chmod(PRIVATE_DIRECTORY_MODE)
    output = ClipOutput(settings, selection, config, log_path)
    try:
        yield output
    finally:
        output.close()
