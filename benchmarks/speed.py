"""CPU time with detections on, against YAMNet (LiteRT, one thread, 0.48 s hop), mn04 and the floor.

    python -m benchmarks.speed DATA [--model MODEL]... [--duration SECONDS]

Files go through `edge-sc classify --detections`, which runs in this process. Its start-up is removed by subtracting
its time on a 0.1 s file. Live audio goes through `Classifier.stream_detections`. Both also compute the segments. The
peers get the same decoder, resampler and blocks, and the floor is decoding and resampling alone.
"""

import argparse
import contextlib
import io
import os
import tempfile
from functools import partial
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import soundfile
import soxr

from benchmarks import sets
from benchmarks.peers import RATE_HZ, Mn04, Yamnet
from benchmarks.timing import measure_cpu_times, print_table
from edge_sc import Classifier
from edge_sc.cli.main import app

ROUND_COUNT = 3
FORMATS = ((44_100, "mp3"), (48_000, "wav"), (48_000, "flac"))
LIVE_RATE_HZ = 48_000
BLOCK_DURATIONS_S = (0.01, 0.1)


def run_classify(model, path):
    command = ["classify", str(path), "--model", model, "--backend", "cpu", "--detections", "--jobs", "1"]
    with contextlib.redirect_stdout(io.StringIO()):
        app(command, standalone_mode=False)


def run_peer(network, directory):
    for file in sorted(directory.iterdir()):
        samples, rate_hz = soundfile.read(file, dtype="float32")
        network(samples if rate_hz == RATE_HZ else soxr.resample(samples, rate_hz, RATE_HZ))


def run_stream(classifier, blocks):
    stream = classifier.stream_detections(LIVE_RATE_HZ)
    for block in blocks:
        stream.feed(block)


def run_peer_stream(network, window_size, hop_size, blocks):
    """Resamples each block, and runs `network` on each window as soon as it is complete."""
    resampler = soxr.ResampleStream(LIVE_RATE_HZ, RATE_HZ, 1)
    parts = []
    sample_count = 0
    for block in blocks:
        parts.append(resampler.resample_chunk(block))
        sample_count += len(parts[-1])
        if sample_count >= window_size:
            samples = np.concatenate(parts)
            network(samples[:window_size])
            parts = [samples[hop_size:]]
            sample_count -= hop_size


def write_recordings(directory, recordings, rate_hz=RATE_HZ, suffix="wav"):
    directory.mkdir()
    for index, samples in enumerate(recordings):
        soundfile.write(directory / f"{index}.{suffix}", soxr.resample(samples, RATE_HZ, rate_hz).clip(-1, 1), rate_hz)
    return directory


def measure_file_times(peers, models, *recording_spec):
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = write_recordings(Path(temporary_directory, "timed"), *recording_spec)
        baseline_directory = write_recordings(Path(temporary_directory, "baseline"), [np.zeros(1600)])
        functions = {label: partial(run_peer, network, directory) for label, network in peers.items()}
        functions |= {
            (model, path): partial(run_classify, model, path)
            for model in models
            for path in (directory, baseline_directory)
        }
        times_s = measure_cpu_times(functions, ROUND_COUNT)
    return [times_s[label] for label in peers] + [
        times_s[model, directory] - times_s[model, baseline_directory] for model in models
    ]


def measure_live_times(peers, models, samples, block_s):
    blocks = list(soxr.resample(samples, RATE_HZ, LIVE_RATE_HZ).reshape(-1, round(block_s * LIVE_RATE_HZ)))
    functions = {}
    for label, network in peers.items():
        window_size = getattr(network, "WINDOW_SIZE", RATE_HZ)
        hop_size = getattr(network, "HOP_SIZE", window_size)
        functions[label] = partial(run_peer_stream, network, window_size, hop_size, blocks)
    functions |= {model: partial(run_stream, Classifier(model, "cpu"), blocks) for model in models}
    return list(measure_cpu_times(functions, ROUND_COUNT).values())


def main(data_directory, models, duration_s):
    changing = sets.create_scene_stream(sets.read_clips(data_directory), duration_s // sets.SCENE_S)[0]
    field = np.resize(np.concatenate([samples for samples, _ in sets.read_field_clips(data_directory)]), len(changing))
    files = {
        "Field recordings, 16 kHz WAV": ([field],),
        "A change every 30 s, 16 kHz WAV": ([changing],),
        **{f"The same, {rate / 1000:g} kHz {suffix.upper()}": ([changing], rate, suffix) for rate, suffix in FORMATS},
        "The same, 16 kHz WAV files of 5 s": (changing.reshape(-1, 5 * RATE_HZ),),
    }
    peers = {"YAMNet": Yamnet(data_directory), "mn04": Mn04(data_directory), "Floor": len}

    def measure_cases():
        for name, recording_spec in files.items():
            yield name, measure_file_times(peers, models, *recording_spec)
        for block_s in BLOCK_DURATIONS_S:
            name = f"Live: {LIVE_RATE_HZ / 1000:g} kHz, blocks of {1000 * block_s:g} ms"
            yield name, measure_live_times(peers, models, changing, block_s)

    def format_cells(times_s):
        ratios = [""] * len(peers) + [f" ({times_s[0] / time_s:.1f})" for time_s in times_s[len(peers) :]]
        costs_ms = [1000 * time_s * RATE_HZ / len(changing) for time_s in times_s]
        return [f"{cost_ms:.2f}{ratio}" for cost_ms, ratio in zip(costs_ms, ratios, strict=True)]

    print_table(
        ["ms of CPU per second (times less than YAMNet)", *peers, *models],
        ([name, *format_cells(times_s)] for name, times_s in measure_cases()),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--model", action="append", help="repeatable; by default `light` and `default`")
    parser.add_argument("--duration", type=int, default=150, help="seconds of audio in each case, in steps of 30")
    arguments = parser.parse_args()
    main(arguments.data_directory, arguments.model or ["light", "default"], arguments.duration)
