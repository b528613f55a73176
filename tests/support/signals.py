"""Synthetic test signals."""

import numpy as np


def synthesize_tone(frequency_hz, duration_s, rate_hz=48_000, amplitude=1.0):
    time_s = np.arange(round(duration_s * rate_hz)) / rate_hz
    return (amplitude * np.sin(2 * np.pi * frequency_hz * time_s)).astype(np.float32)


def synthesize_noise(level_dbfs, duration_s, rate_hz, seed=0):
    noise = np.random.default_rng(seed).standard_normal(round(duration_s * rate_hz), np.float32)
    return noise * np.float32(10 ** (level_dbfs / 20))
