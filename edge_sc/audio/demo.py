"""A short synthetic recording, for running the commands without a microphone."""

from collections.abc import Callable

import numpy as np

RATE_HZ = 16_000
SCENE_S = 8

_SceneSynthesizer = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def _synthesize_noise(
    sample_count: int, rng: np.random.Generator, gain: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    spectrum = np.fft.rfft(rng.standard_normal(sample_count)) * gain(np.fft.rfftfreq(sample_count, 1 / RATE_HZ))
    noise = np.fft.irfft(spectrum, sample_count)
    return noise / noise.std()


def _synthesize_tone(pitch_hz: np.ndarray, *harmonics: float) -> np.ndarray:
    phase = 2 * np.pi * np.cumsum(pitch_hz) / RATE_HZ
    return np.sum([gain * np.sin(order * phase) for order, gain in enumerate(harmonics, 1)], axis=0)


def _synthesize_birds(time_s: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    samples = np.zeros(len(time_s))
    start = 0
    while start < len(samples) - RATE_HZ // 4:
        progress = np.linspace(0, 1, int(rng.uniform(0.06, 0.18) * RATE_HZ))
        pitch_hz = rng.uniform(2400, 4800) + rng.uniform(-1500, 1500) * progress**2 + 250 * np.sin(20 * progress)
        samples[start : start + len(progress)] = _synthesize_tone(pitch_hz, 1) * np.sin(np.pi * progress) ** 2
        start += len(progress) + int(rng.choice([0.03, 0.05, 0.08, 0.35]) * RATE_HZ)
    echoes = np.random.default_rng(1).standard_normal(RATE_HZ // 2) * np.exp(-time_s[: RATE_HZ // 2] / 0.08)
    echoes *= 0.3 / np.linalg.norm(echoes)
    return samples + np.fft.irfft(np.fft.rfft(samples) * np.fft.rfft(echoes, len(samples)))


def _synthesize_siren(time_s: np.ndarray, _: np.random.Generator) -> np.ndarray:
    return _synthesize_tone(1000 + 350 * np.sin(2 * np.pi * time_s / 4), 1, 0.3, 0.25, 0.1)


def _synthesize_rain(time_s: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    hiss = _synthesize_noise(len(time_s), rng, lambda hz: hz / (hz + 500) / np.hypot(1, hz / 1400))
    impacts = rng.standard_normal(len(time_s)) * rng.exponential(size=len(time_s)) * (rng.random(len(time_s)) < 0.06)
    drops = np.convolve(impacts, np.hanning(12) * np.sin(1.2 * np.arange(12)), "same")
    return hiss + 0.5 * drops / drops.std()


def _synthesize_alarm(time_s: np.ndarray, _: np.random.Generator) -> np.ndarray:
    is_beeping = (time_s % 0.125 < 0.07) & (time_s % 1 < 0.5)
    return _synthesize_tone(np.full(len(time_s), 2048.0), 1, 0.4, 0.3) * np.convolve(is_beeping, np.hanning(64), "same")


SCENES: dict[str, _SceneSynthesizer | None] = {
    "birds": _synthesize_birds,
    "siren": _synthesize_siren,
    "rain": _synthesize_rain,
    "quiet": None,
    "alarm": _synthesize_alarm,
}


def synthesize_demo_recording() -> np.ndarray:
    """Returns mono float32 at RATE_HZ: each of SCENES for SCENE_S seconds, over a noise floor."""
    rng = np.random.default_rng(0)
    time_s = np.arange(SCENE_S * RATE_HZ) / RATE_HZ
    sounds = [scene(time_s, rng) if scene else np.zeros(len(time_s)) for scene in SCENES.values()]
    samples = np.concatenate([0.05 * sound / (sound.std() or 1) for sound in sounds])
    return (samples + 3e-4 * _synthesize_noise(len(samples), rng, lambda hz: (hz + 50) ** -0.5)).astype(np.float32)
