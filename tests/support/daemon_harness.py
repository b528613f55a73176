"""The daemon's worker and log writer under a fake clock, and the real servers that the daemon talks to."""

import shutil
import subprocess
import threading
from contextlib import closing, contextmanager

from benchmarks.fixtures import NOON, FakeClock, add_null_source, is_contiguous, start_private_pulseaudio, write_run
from edge_sc.audio.messages import AudioBlock
from edge_sc.daemon.clock import UtcConverter
from edge_sc.daemon.event_bus import EventBus
from edge_sc.daemon.log_writer_thread import LogWriterThread
from edge_sc.daemon.source_worker import SourceWorker
from edge_sc.daemon.status import Status
from edge_sc.scenelog.reader import read_log
from edge_sc.scenelog.records import Run
from tests.support.helpers import RATE, require_dependency

__all__ = ["NOON", "FakeClock", "add_null_source", "is_contiguous", "write_run"]  # re-exported


class DaemonHarness:
    """One live source, from its messages to the log, on the calling thread."""

    def __init__(self, path, model, clock=None, **writer_arguments):
        self.path = path
        self.clock = clock or FakeClock()
        self.run = Run("box", "mic", "m", "cpu", "fp32", "", live=True)
        self.status = Status("box", [self.run], UtcConverter(self.clock))
        self.event_bus = EventBus()
        self.log_writer = LogWriterThread(path, [self.run], self.clock, self.status, self.event_bus, **writer_arguments)
        source_status = self.status.sources["mic"]
        self._worker_arguments = (model, source_status, self.clock, self.status.utc, self.event_bus, self.submit_batch)

    def submit_batch(self, batch):
        self.log_writer.submit_batch(self.run, batch)

    def generate_blocks(self, samples, speed=1.0, block_s=1.0, blocks_per_flush=3):
        """Advances the clock with each block."""
        for block_count, block in enumerate(samples.reshape(-1, round(block_s * RATE), 1), 1):
            self.clock.time_s += block_s / speed
            yield AudioBlock(block, RATE, arrived_s=self.clock.time_s)
            if blocks_per_flush and block_count % blocks_per_flush == 0:
                self.log_writer.flush_buffer()

    def process_messages(self, messages):
        SourceWorker(*self._worker_arguments).process_messages(messages)

    def run_source(self, messages):
        """Processes the messages, shuts down, and returns the log's rows."""
        self.process_messages(messages)
        with closing(self.log_writer):
            self.log_writer.flush_before_exit()
        return list(read_log(self.path))


def get_spans(rows, origin=NOON):
    """(start_s, end_s, gap cause or label) of each row."""

    def to_seconds(time):
        return round((time - origin).total_seconds(), 2)

    return [(to_seconds(row.start), to_seconds(row.end), row.cause or row.label) for row in rows]


def start_pulseaudio():
    """A context manager; see `start_private_pulseaudio`."""
    is_installed = shutil.which("pulseaudio") and shutil.which("paplay")
    require_dependency(is_installed, "needs pulseaudio, its utilities and its ALSA plugin")
    return start_private_pulseaudio()


def write_self_signed_certificate(directory):
    """Writes ca.pem and key.pem for a server on 127.0.0.1."""
    require_dependency(shutil.which("openssl"), "needs openssl")
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=server -addext subjectAltName=IP:127.0.0.1"
    command = f"openssl {request} -keyout key.pem -out ca.pem".split()
    subprocess.run(command, cwd=directory, check=True, capture_output=True)


@contextmanager
def run_in_thread(function):
    thread = threading.Thread(target=function, daemon=True)
    thread.start()
    yield thread
    thread.join(30)


@contextmanager
def open_chromium_page(width, height, **options):
    """On exit, checks that the page raised no error and does not scroll horizontally."""
    from playwright.sync_api import sync_playwright

    require_dependency(shutil.which("chromium"), "needs chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": width, "height": height}, **options)
        errors = []
        page.on("pageerror", errors.append)
        yield page
        assert not errors
        assert page.evaluate("document.documentElement.scrollWidth") <= width
