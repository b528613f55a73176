"""Latency from the onset of a smoke alarm under speech to the webhook, through PulseAudio and a live daemon.

    python -m benchmarks.alerts DATA [--model MODEL] [--label smoke_alarm] [--trials 20]

Each alarm has the RMS level of the speech over it. The onset is timed by a second, low-latency recording of the same
source, so the figure includes the daemon's capture buffer. It runs in real time: 16 s for each trial.
The detector's own share is the audio that a pipeline needs after the onset, when it is fed in blocks of 10 ms.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import soundfile
import soxr
from scipy.signal import correlate

from benchmarks.fixtures import start_private_pulseaudio
from benchmarks.timing import print_table
from benchmarks.webhook_receiver import run_webhook_receiver
from edge_sc.engine.backends import load_model
from edge_sc.stream.detector_selection import DetectorSelection, expand_labels
from edge_sc.stream.pipeline import Pipeline
from recipes.synthetic import RATE_HZ, synthesize_smoke_alarm

SEED = 1000  # training uses [0, index]
LEAD_IN_S = 5  # of speech before each alarm
TRIAL_S = 16
SPEECH_RMS = 0.05
AUDIBLE_FRACTION = 0.1  # of an alarm's peak amplitude
RECORDING_BLOCK_BYTES = 4 * RATE_HZ // 100


def compute_rms(samples):
    return np.sqrt(np.mean(np.square(samples)))


def read_speech(data_directory, frame_count, rng):
    paths = sorted((data_directory / "speech").glob("*.opus"))
    parts = []
    while sum(map(len, parts)) < frame_count:
        samples, rate_hz = soundfile.read(paths[rng.integers(len(paths))])
        samples = soxr.resample(samples, rate_hz, RATE_HZ)
        parts.append(samples * SPEECH_RMS / compute_rms(samples))
    return np.concatenate(parts)[:frame_count]


def build_recording(data_directory, trial_count):
    """Returns the samples, and the time of each alarm's first audible sample."""
    samples = read_speech(data_directory, trial_count * TRIAL_S * RATE_HZ, np.random.default_rng(SEED))
    onsets_s = []
    for index in range(trial_count):
        rng = np.random.default_rng([SEED, index])
        alarm = synthesize_smoke_alarm(rng)
        start = round((index * TRIAL_S + LEAD_IN_S + rng.random()) * RATE_HZ)  # at any phase of the model's hop
        speech = samples[start : start + len(alarm)]
        speech += alarm * compute_rms(speech) / compute_rms(alarm)
        onsets_s.append((start + np.argmax(np.abs(alarm) > AUDIBLE_FRACTION * np.abs(alarm).max())) / RATE_HZ)
    return samples, onsets_s


class ReferenceRecording:
    """What the microphone delivered, and when."""

    def __init__(self, pipe):
        self._blocks = []
        self._origins_s = []  # for each block, its arrival time minus its end position
        threading.Thread(target=self._read_blocks, args=[pipe], daemon=True).start()

    def _read_blocks(self, pipe):
        with suppress(ValueError):  # the pipe has been closed
            while block := pipe.read(RECORDING_BLOCK_BYTES):
                self._blocks.append(block)
                self._origins_s.append(time.monotonic() - len(self._blocks) * RECORDING_BLOCK_BYTES / 4 / RATE_HZ)

    def find_time_s(self, excerpt):
        """Returns the `time.monotonic` at which the first sample of `excerpt` was recorded."""
        recorded = np.frombuffer(b"".join(self._blocks), np.float32)
        position = int(np.argmax(correlate(recorded, excerpt.astype(np.float32), "valid", "fft")))
        block_index = 4 * position // RECORDING_BLOCK_BYTES
        return min(self._origins_s[block_index : block_index + 100]) + position / RATE_HZ


def start_process(stack, command, environment, **options):
    process = stack.enter_context(subprocess.Popen(command, env=environment, **options))
    stack.callback(process.terminate)
    return process


def play_into_daemon(samples, model, label):
    """Returns the webhook's requests and the reference recording."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        environment, _ = stack.enter_context(start_private_pulseaudio())
        receiver = stack.enter_context(run_webhook_receiver())
        soundfile.write(directory / "played.wav", samples, RATE_HZ, "FLOAT")
        (directory / "box.toml").write_text(
            f"db = 'scenes.db'\n[[alert]]\nname = 'smoke'\nlabels = [{json.dumps(label)}]\n"
            f"cooldown_s = 0\nwebhook = '{receiver.url}'\n"
        )
        command = ["parec", "--format=float32le", f"--rate={RATE_HZ}", "--channels=1", "--latency-msec=10"]
        reference = ReferenceRecording(start_process(stack, command, environment, stdout=subprocess.PIPE).stdout)
        log_path = directory / "stderr.txt"
        command = [sys.executable, "-m", "edge_sc", "daemon", "--config", directory / "box.toml", "--model", model]
        log_file = stack.enter_context(log_path.open("w"))
        daemon = start_process(stack, command, environment, stdout=subprocess.DEVNULL, stderr=log_file)
        while "Listening to" not in log_path.read_text():
            if daemon.poll() is not None:
                sys.exit(log_path.read_text())
            time.sleep(0.1)
        subprocess.run(["paplay", directory / "played.wav"], env=environment, check=True)
        return list(receiver.requests), reference


def find_detection_times(samples, model_name, label):
    """Returns the position in `samples` at which each detection is first reported."""
    model = load_model(model_name)
    labels = expand_labels(model.config, [label])
    pipeline = Pipeline(model, RATE_HZ, detections=DetectorSelection(required_labels=[label]))
    results = pipeline.process_blocks(samples.reshape(-1, RATE_HZ // 100))
    return [result.duration_s for result in results if labels & {item.label for item in result.started_detections}]


def compute_latency_s(onset_s, event_times_s):
    """Infinite if no event follows within the trial."""
    delays_s = [time_s - onset_s for time_s in event_times_s]
    return min((delay_s for delay_s in delays_s if 0 < delay_s < TRIAL_S - LEAD_IN_S), default=math.inf)


def format_row(name, latencies_s, event_count):
    fired_count = sum(map(math.isfinite, latencies_s))
    summary = [f"{statistics.median(latencies_s):.2f}", f"{max(latencies_s):.2f}"]
    each_trial = " ".join(f"{latency_s:.2f}" for latency_s in latencies_s)
    return [name, f"{fired_count} of {len(latencies_s)}", event_count - fired_count, *summary, each_trial]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a directory whose `speech` subdirectory has Opus files")
    parser.add_argument("--model", default="default")
    parser.add_argument("--label", default="smoke_alarm")
    parser.add_argument("--trials", type=int, default=20)
    arguments = parser.parse_args()

    samples, onsets_s = build_recording(arguments.data, arguments.trials)
    requests, reference = play_into_daemon(samples, arguments.model, arguments.label)
    alert_times_s = [request.arrival_time_s for request in requests if request.message["event"] == "started"]
    excerpts = [samples[round(onset_s * RATE_HZ) :][: 2 * RATE_HZ] for onset_s in onsets_s]
    live_latencies_s = [compute_latency_s(reference.find_time_s(excerpt), alert_times_s) for excerpt in excerpts]
    detection_times_s = find_detection_times(samples, arguments.model, arguments.label)
    detector_latencies_s = [compute_latency_s(onset_s, detection_times_s) for onset_s in onsets_s]
    rows = [
        format_row("Webhook, live", live_latencies_s, len(alert_times_s)),
        format_row("Detector alone", detector_latencies_s, len(detection_times_s)),
    ]
    print_table(["From the onset to", "Alarms", "Other events", "Median, s", "Worst, s", "Each trial, s"], rows)


if __name__ == "__main__":
    main()
