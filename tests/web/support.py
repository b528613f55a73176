"""A small archive with scripted detections, and a dashboard server on it."""

from contextlib import contextmanager
from datetime import timedelta
from zoneinfo import ZoneInfo

import httpx
import numpy as np
import soundfile

from benchmarks.fixtures import NOON, write_run
from edge_sc.scenelog.database import open_transaction, to_us
from edge_sc.scenelog.recordings import Placement, insert_recording
from edge_sc.scenelog.records import FILE_NAME, DetectionRecord, Run
from edge_sc.settings import HttpSettings
from edge_sc.web.context import LogContext
from edge_sc.web.dashboard import create_dashboard_routes
from edge_sc.web.server import run_server
from tests.scenelog.support import create_batch

TOKEN = "a-long-enough-token"
ZONE = ZoneInfo("Australia/Sydney")  # NOON is 23:00 there
MARKUP = '<img src=x onerror="alert(1)">'
RATE_HZ = 8000
DETECTION_COUNT = 30


def get_tone_hz(index):
    return 500 + 100 * index


def write_archive_log(directory):
    """Detection `d{index}` is a one-second tone at 3 + 4 * index seconds after NOON. Every third is a siren.

    Its confidence is 0.5 + index / 100. The source MARKUP has two hours of levels from an hour before NOON.
    """
    samples = np.zeros((4 * DETECTION_COUNT + 4) * RATE_HZ)
    batch = create_batch(0, len(samples) / RATE_HZ, label="birds")
    for index in range(DETECTION_COUNT):
        start_s = 3 + 4 * index
        tone = 0.1 * np.sin(2 * np.pi * get_tone_hz(index) * np.arange(RATE_HZ) / RATE_HZ)
        samples[start_s * RATE_HZ : (start_s + 1) * RATE_HZ] = tone
        label = "dog" if index % 3 else "siren"
        batch.detections[f"d{index}"] = DetectionRecord(f"d{index}", start_s, start_s + 1, label, 0.5 + index / 100)
    soundfile.write(directory / "garden.wav", samples, RATE_HZ)
    path = directory / "scenes.db"
    with open_transaction(path) as connection:
        run = Run("box", "recordings", "m", "cpu", "fp32", "", file="relative/garden.wav")
        placement = Placement(run.box, run.source, to_us(NOON), FILE_NAME)
        insert_recording(connection, run, batch, placement, directory=str(directory), stem="garden", analysis_key="")
    write_run(path, "box", NOON - timedelta(hours=1), [("rain", 3600, -30), ("wind", 3600, -50)], source=MARKUP)
    return path


@contextmanager
def serve_logs(*paths, token=None):
    """Yields a client whose `base_url` is the dashboard's."""
    routes = create_dashboard_routes(LogContext(paths, ZONE))
    with (
        run_server(HttpSettings(listen="0", token=token), routes) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=30) as client,
    ):
        yield client
