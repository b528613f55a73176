"""Runs a thread for each source and each log, and reports to systemd, until the sources end or a stop is requested."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from edge_sc.audio.messages import MessageStream, Outage, SourceMessage
from edge_sc.audio.sources import Source
from edge_sc.daemon import systemd
from edge_sc.daemon.capture import LiveCapture
from edge_sc.daemon.clock import Clock
from edge_sc.daemon.log_writer_thread import LogWriterThread
from edge_sc.daemon.rate_check import enforce_sample_rate, warn_about_sample_rate
from edge_sc.daemon.source_worker import SourceWorker
from edge_sc.daemon.status import SourceStatus
from edge_sc.daemon.watchdog import Watchdog
from edge_sc.errors import GpuError, UserError
from edge_sc.labels import GapCause

_POLL_INTERVAL_S = 1.0

logger = logging.getLogger(__name__)


@dataclass
class SourceTask:
    source: Source
    status: SourceStatus
    worker: SourceWorker
    finish: Callable[[], object] = lambda: None  # called on the worker's thread after its last batch
    has_startup_error: bool = False


class Supervisor:
    def __init__(
        self,
        tasks: Sequence[SourceTask],
        log_writers: Sequence[LogWriterThread],
        clock: Clock,
        stop_event: threading.Event,
        watchdog: Watchdog,
        is_monitored: bool,
    ) -> None:
        """`is_monitored` means that an output reports the health, so the daemon stays up if no source can start."""
        self._tasks = tasks
        self._log_writers = log_writers
        self._clock = clock
        self._stop_event = stop_event
        self._watchdog = watchdog
        self._is_monitored = is_monitored

    def run_threads(self) -> None:
        """Raises the error of a thread that failed, after the last records have been written."""
        with ThreadPoolExecutor(len(self._tasks) + len(self._log_writers)) as executor:
            writer_futures = [executor.submit(self._run_log_writer, writer) for writer in self._log_writers]
            source_futures = [executor.submit(self._run_source, task) for task in self._tasks]
            try:
                self._wait_for_sources(source_futures)
            finally:
                self._stop_event.set()
                wait(source_futures)
                for writer in self._log_writers:
                    writer.stop_flush_loop()
        for writer in self._log_writers:
            writer.flush_before_exit()
        for future in writer_futures + source_futures:
            future.result()

    def _wait_for_sources(self, futures: Sequence[Future[None]]) -> None:
        systemd.send_notification("READY=1")
        while True:
            done_futures, running_futures = wait(futures, _POLL_INTERVAL_S, FIRST_EXCEPTION)
            if not running_futures or any(future.exception() for future in done_futures):
                return
            # A missing microphone is no reason for a restart; a hung thread is.
            hung_threads = self._watchdog.find_hung_threads()
            if hung_threads:
                logger.warning("These threads are not responding: %s", ", ".join(hung_threads))
            else:
                systemd.send_notification("WATCHDOG=1")

    def _run_log_writer(self, writer: LogWriterThread) -> None:
        try:
            with self._watchdog.monitor_thread(f"writer of {writer.path}") as send_heartbeat:
                writer.run_flush_loop(send_heartbeat)
        finally:
            self._stop_event.set()

    def _run_source(self, task: SourceTask) -> None:
        source = task.source
        messages = self._read_live_source(task) if source.live else self._read_finite_source(source)
        try:
            with self._watchdog.monitor_thread(f"worker of {source.name}") as send_heartbeat, closing(messages):
                task.worker.process_messages(messages, send_heartbeat)
        except GpuError:
            raise  # affects every source, and only a restart creates a new CUDA context
        except UserError as error:
            self._report_failure(task, error)
        task.finish()
        self._mark_finished(task)

    def _report_failure(self, task: SourceTask, error: UserError) -> None:
        name = task.source.name
        logger.error("%s", error if name in str(error) else f"{name}: {error}")
        task.status.detail = str(error)
        task.status.has_failed = True

    def _mark_finished(self, task: SourceTask) -> None:
        task.status.is_finished = True
        if all(other.status.is_finished for other in self._tasks):
            self._stop_event.set()

    def _read_finite_source(self, source: Source) -> MessageStream:
        with closing(source.connect()) as messages:
            for message in warn_about_sample_rate(messages, self._clock, source.name) if source.is_pipe else messages:
                if self._stop_event.is_set():
                    return
                yield message

    def _read_live_source(self, task: SourceTask) -> MessageStream:
        """A live source that ends while others continue is in an outage until the daemon stops."""
        source = task.source
        connect = partial(self._connect_live_pipe, source) if source.is_pipe else source.connect
        capture = LiveCapture(connect, self._clock, self._stop_event, lambda _: self._is_error_fatal(task))
        try:
            yield from capture.read_messages(task.worker.get_missing_duration_s)
            detail = "the input has ended"
        except UserError as error:
            detail = str(error)
            if source.is_pipe:
                yield Outage(GapCause.DEVICE_MISSING, detail)
                error = UserError("refused; restart the daemon with a corrected pipe")
            self._report_failure(task, error)
            task.status.detail = detail
        self._mark_finished(task)
        yield from self._repeat_outage(detail)

    def _connect_live_pipe(self, source: Source) -> MessageStream:
        with closing(source.connect()) as messages:
            yield from enforce_sample_rate(messages, self._clock)

    def _repeat_outage(self, detail: str) -> Iterator[SourceMessage]:
        while not self._stop_event.is_set():
            yield Outage(GapCause.DEVICE_MISSING, detail)
            self._stop_event.wait(_POLL_INTERVAL_S)

    def _is_error_fatal(self, task: SourceTask) -> bool:
        """A source is retried, unless it is a pipe or the daemon could do nothing but report errors to nobody."""
        if task.source.is_pipe:
            return True
        task.has_startup_error = not task.status.audio_duration_s
        can_any_start = any(not other.has_startup_error and not other.status.has_failed for other in self._tasks)
        return not can_any_start and not self._is_monitored
