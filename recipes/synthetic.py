"""Generated recordings of sounds that the public sets lack. Each function takes a random generator."""

import numpy as np

RATE_HZ = 16_000
_TIMES_S = np.arange(6 * RATE_HZ) / RATE_HZ


def _synthesize_tone(frequency_hz: np.ndarray | float, harmonic_gains: np.ndarray) -> np.ndarray:
    """Harmonics above the Nyquist frequency are left out."""
    frequencies_hz = np.broadcast_to(frequency_hz, _TIMES_S.shape)
    phase = 2 * np.pi * np.cumsum(frequencies_hz) / RATE_HZ
    tone = np.zeros_like(phase)
    for order, gain in enumerate(harmonic_gains, 1):
        tone += gain * np.sin(order * phase) * (order * frequencies_hz < RATE_HZ / 2)
    return tone


def _build_gate(rng: np.random.Generator, on_s: float, off_s: float, pulse_count: int, pause_s: float) -> np.ndarray:
    """Groups of `pulse_count` pulses, with `pause_s` more between the groups."""
    group_s = pulse_count * (on_s + off_s)
    offsets_s = (_TIMES_S + rng.uniform(0, group_s)) % (group_s + pause_s)
    gate = (offsets_s < group_s) & (offsets_s % (on_s + off_s) < on_s)
    ramp = np.hanning(int(rng.uniform(0.002, 0.02) * RATE_HZ))
    return np.convolve(gate, ramp / ramp.sum(), "same")


def synthesize_smoke_alarm(rng: np.random.Generator) -> np.ndarray:
    """A piezo sounder near 3.2 kHz or a 520 Hz square wave, in the T3 pattern of ISO 8201 or pulsing steadily."""
    tempo = rng.uniform(0.9, 1.1)
    if rng.random() < 0.15:
        orders = np.arange(1, 16)
        tone = _synthesize_tone(520 * rng.uniform(0.95, 1.05), (orders % 2) / orders * rng.uniform(0.4, 1, len(orders)))
        return tone * _build_gate(rng, 0.5 * tempo, 0.5 * tempo, 3, tempo)
    sweep = (_TIMES_S * rng.uniform(2, 12)) % 1 - 0.5
    frequency_hz = rng.uniform(2850, 3550) * (1 + sweep * rng.choice([0, 0, 0.02, 0.15]))
    tone = _synthesize_tone(frequency_hz, np.array([1, 10 ** rng.uniform(-2.5, -0.5)]))
    if rng.random() < 0.5:
        return tone * _build_gate(rng, 0.5 * tempo, 0.5 * tempo, 3, tempo)
    on_s = rng.uniform(0.1, 0.6)
    return tone * _build_gate(rng, on_s, on_s * rng.uniform(0.2, 1), 1, 0)


def synthesize_beeper(rng: np.random.Generator) -> np.ndarray:
    """Timers, alarm clocks and reversing beepers, whose pitch lies outside a smoke alarm's."""
    frequency_hz = rng.uniform(750, 2300) if rng.random() < 0.85 else rng.uniform(4200, 4800)
    harmonic_gains = np.concatenate([[1], rng.random(7) ** 3 * rng.random()])
    on_s = rng.uniform(0.05, 0.5)
    gate = _build_gate(rng, on_s, on_s * rng.uniform(0.4, 1.5), rng.integers(1, 6), rng.uniform(0, 0.8))
    return _synthesize_tone(frequency_hz, harmonic_gains) * gate


def synthesize_siren(rng: np.random.Generator) -> np.ndarray:
    """Wail, yelp or two-tone, with a Doppler shift."""
    kind = rng.integers(3)
    period_s = rng.uniform(*[(3, 7), (0.2, 0.45), (0.8, 2.4)][kind])
    phase = (_TIMES_S / period_s + rng.random()) % 1
    if kind == 2:
        frequency_hz = rng.uniform(400, 800) * np.where(phase < 0.5, 1, rng.uniform(1.2, 1.4))
    else:
        sweep = np.interp(phase, [0, rng.uniform(0.3, 0.6), 1], [0, 1, 0]) ** rng.uniform(0.5, 1)
        frequency_hz = rng.uniform(500, 800) + sweep * rng.uniform(550, 950)
    doppler = 1 - rng.uniform(0, 0.04) * np.tanh(_TIMES_S - rng.uniform(0, 6))
    harmonic_gains = rng.uniform(0.1, 1, 10) / np.arange(1, 11) ** rng.uniform(0.7, 2)
    return _synthesize_tone(frequency_hz * doppler, harmonic_gains)


def synthesize_doorbell(rng: np.random.Generator) -> np.ndarray:
    """A ding-dong that falls by a third or a fourth, from struck bars or an electronic chime."""
    high_hz = rng.uniform(580, 1150)
    notes_hz = [high_hz, high_hz * 2 ** (-rng.choice([3, 4, 4, 5]) / 12)]
    is_mechanical = rng.random() < 0.5
    partials = np.array([1, 2.76, 5.4, 8.93]) if is_mechanical else np.arange(1, 8)
    gains = np.concatenate([[1], rng.random(len(partials) - 1) ** 2 * 0.7])
    decay_s = rng.uniform(0.25, 1.0)
    interval_s = rng.uniform(0.25, 0.9)
    samples = np.zeros_like(_TIMES_S)
    for index, note_hz in enumerate(notes_hz * rng.choice([1, 1, 2])):
        age_s = np.maximum(_TIMES_S - 0.1 - index * interval_s, 0)
        for partial, gain in zip(partials, gains, strict=True):
            if partial * note_hz < RATE_HZ / 2:
                envelope = np.exp(-age_s / decay_s * (partial**0.7 if is_mechanical else 1))
                samples += gain * envelope * np.sin(2 * np.pi * partial * note_hz * age_s)
        if is_mechanical:
            samples += rng.uniform(0, 0.5) * rng.standard_normal(len(age_s)) * np.exp(-age_s / 0.008) * (age_s > 0)
    return samples


def synthesize_noise_floor(rng: np.random.Generator) -> np.ndarray:
    """A recorder's own noise, at times with mains hum or faint clicks."""
    frequencies_hz = np.fft.rfftfreq(len(_TIMES_S), 1 / RATE_HZ)
    gain = (1 + frequencies_hz / rng.uniform(20, 200)) ** -rng.uniform(0, 1.3) + 10 ** rng.uniform(-3, -1)
    samples = np.fft.irfft(np.fft.rfft(rng.standard_normal(len(_TIMES_S))) * gain)
    samples /= samples.std()
    if rng.random() < 0.5:
        orders = np.arange(1, rng.integers(3, 40))
        harmonic_gains = rng.random(len(orders)) ** rng.uniform(0, 3) / orders ** rng.uniform(0.5, 2)
        samples += 10 ** rng.uniform(0, 2) * _synthesize_tone(rng.choice([50.0, 60.0]), harmonic_gains)
    if rng.random() < 0.35:
        period = int(rng.uniform(0.05, 2) * RATE_HZ)
        impulses = np.arange(len(samples)) % period == rng.integers(period)
        click = rng.standard_normal(64) * np.exp(-np.arange(64) / rng.uniform(0.5, 12))
        samples += 10 ** rng.uniform(0.5, 1.5) * np.convolve(impulses, click, "same")
    return samples
