"""Held-out test data: clips as (samples at 16 kHz, label), and long streams."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import soxr
from scipy.signal import fftconvolve

from edge_sc.audio.files import read_mono
from edge_sc.evaluation.datasets import load_clips
from edge_sc.labels import UNKNOWN
from recipes.splits import split_microphones, split_public_clips
from recipes.synthetic import RATE_HZ

SCENE_S = 30
ENVELOPE_BLOCK_SIZE = 256


def read_clips(data_directory: Path, split="test", outside=False):
    """The in-vocabulary clips or, with `outside`, those of the five out-of-vocabulary ESC-50 classes."""
    selected = [
        clip
        for clip in split_public_clips(data_directory)
        if clip.split == split and (clip.label == UNKNOWN) == outside
    ]
    return [(read_mono(clip.path, RATE_HZ), clip.label) for clip in selected]


def simulate_microphones(data_directory: Path, clips, unseen=True):
    """Convolves each clip with a microphone's impulse response, attenuates it by 20 dB and quantises it to 16 bits."""
    impulses = [read_mono(path, RATE_HZ) for path in split_microphones(data_directory)[unseen]]
    simulated = []
    for index, (samples, label) in enumerate(clips):
        filtered = fftconvolve(samples, impulses[index % len(impulses)])[: len(samples)]
        filtered *= 0.1 * samples.std() / max(filtered.std(), 1e-12)
        simulated.append((np.round(filtered * 2**15).astype(np.float32) / 2**15, label))
    return simulated


def simulate_narrowband(clips):
    """Resamples each clip to 8 kHz and back."""
    return [(soxr.resample(soxr.resample(samples, RATE_HZ, 8000), 8000, RATE_HZ), label) for samples, label in clips]


def read_field_clips(data_directory: Path):
    """The labelled ambience recordings, in clips of 5 s."""
    field_clips = []
    for clip in load_clips(data_directory / "ambience"):
        samples = read_mono(clip.path, RATE_HZ)
        frame_count = len(samples) // (5 * RATE_HZ) * 5 * RATE_HZ
        field_clips += [(excerpt, clip.label) for excerpt in samples[:frame_count].reshape(-1, 5 * RATE_HZ)]
    return field_clips


def compute_envelope(samples):
    """The RMS of each block of ENVELOPE_BLOCK_SIZE samples."""
    padded = np.pad(samples, (0, -len(samples) % ENVELOPE_BLOCK_SIZE))
    return padded.reshape(-1, ENVELOPE_BLOCK_SIZE).std(axis=1, dtype=np.float64) + 1e-9


def scale_to_level(samples, level_dbfs):
    """Scales the RMS of the active part, within 30 dB of the peak, to `level_dbfs`."""
    blocks = compute_envelope(samples)
    active = blocks[blocks > blocks.max() * 10 ** (-30 / 20)]
    return (samples * (10 ** (level_dbfs / 20) / np.sqrt(np.mean(active**2)))).astype(np.float32)


def create_scene_stream(clips, scene_count, seed=0):
    """Returns samples and each scene's label. A scene is 30 s of one label's clips; labels cycle in random order."""
    rng = np.random.default_rng(seed)
    by_label = defaultdict(list)
    for samples, label in clips:
        by_label[label].append(scale_to_level(samples, -28))
    labels = []
    while len(labels) < scene_count:
        labels += [label for label in rng.permutation(sorted(by_label)).tolist() if [label] != labels[-1:]]
    parts = []
    for label in labels[:scene_count]:
        order = np.resize(rng.permutation(len(by_label[label])), SCENE_S)
        scene = np.concatenate([by_label[label][index] for index in order])
        onset = np.argmax(np.abs(scene) > 10 ** (-40 / 20))  # a scene begins with its sound
        parts.append(scene[onset : onset + SCENE_S * RATE_HZ])
    samples = np.concatenate(parts)
    return samples + rng.standard_normal(len(samples), np.float32) * np.float32(10 ** (-70 / 20)), labels[:scene_count]
