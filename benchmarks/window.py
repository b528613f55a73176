"""The window's frame rate and CPU time on the live demo, and its memory over an hour of audio fed at full speed.

xvfb-run -a -s '-screen 0 1920x1200x24' python -m benchmarks.window [--model MODEL] [--screenshot PNG]
"""

import argparse
import os
import tempfile
import time

import psutil
from PySide6.QtCore import QEvent, QEventLoop, QObject, QTimer
from PySide6.QtWidgets import QApplication

from edge_sc.audio.demo import RATE_HZ, synthesize_demo_recording
from edge_sc.audio.messages import AudioBlock
from edge_sc.audio.sources import Source
from edge_sc.gui.main_window import MainWindow
from edge_sc.gui.sessions.local import LiveSession
from edge_sc.settings import load_settings

WINDOW_SIZES_PX = ((1180, 660), (1920, 1080))
WARM_UP_S = 17
SCREENSHOT_DELAY_S = 38.5  # within the last scene of the demo
MEASUREMENT_S = 20
MEMORY_SAMPLE_COUNT = 6
DEMO_REPEATS_PER_SAMPLE = 15  # ten minutes


def run_event_loop(duration_s):
    loop = QEventLoop()
    QTimer.singleShot(round(1000 * duration_s), loop.quit)
    loop.exec()


class PaintCounter(QObject):
    paint_count = 0

    def eventFilter(self, _, event):
        self.paint_count += event.type() == QEvent.Type.Paint
        return False


def print_frame_rates(window):
    counter = PaintCounter(window)
    window.time_view.viewport().installEventFilter(counter)
    for width, height in WINDOW_SIZES_PX:
        window.resize(width, height)
        run_event_loop(1)
        counter.paint_count = 0
        start_s = time.process_time()
        run_event_loop(MEASUREMENT_S)
        cpu_fraction = (time.process_time() - start_s) / MEASUREMENT_S
        frame_rate = counter.paint_count / MEASUREMENT_S
        print(f"{width} x {height}: {frame_rate:.1f} frames a second, {cpu_fraction:.1%} of a core")


def print_memory_use(window, settings):
    memory_samples_mb = []

    def generate_hour():
        for _ in range(MEMORY_SAMPLE_COUNT):
            for block in [*synthesize_demo_recording().reshape(-1, RATE_HZ // 4, 1)] * DEMO_REPEATS_PER_SAMPLE:
                yield AudioBlock(block, RATE_HZ)
                session.wait_for_capacity()
            memory_samples_mb.append(round(psutil.Process().memory_info().rss / 1e6))

    session = LiveSession(settings, window.sessions.model, Source("hour", False, generate_hour), is_logged=False)
    window.sessions.start_session(session)
    while len(memory_samples_mb) < MEMORY_SAMPLE_COUNT:
        run_event_loop(1)
    print("Megabytes after each ten minutes:", *memory_samples_mb)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="default")
    parser.add_argument("--screenshot", help="only write this image, such as docs/window.png")
    arguments = parser.parse_args()
    app = QApplication([])
    app.setStyle("Fusion")
    settings = load_settings()
    window = MainWindow(settings, "demo", model=arguments.model)
    window.show()
    if arguments.screenshot:
        while not window.session.buffer.spectrogram:
            run_event_loop(0.1)
        window.time_view.zoom_by(1.25)
        run_event_loop(SCREENSHOT_DELAY_S)
        window.grab().save(arguments.screenshot)
        window.close()
        return
    run_event_loop(WARM_UP_S)
    print_frame_rates(window)
    print_memory_use(window, settings)
    window.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home_directory:
        os.environ.update(XDG_DATA_HOME=home_directory, XDG_CONFIG_HOME=home_directory)
        main()
