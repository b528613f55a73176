"""Training windows for taught detectors: the examples mixed over backgrounds, and the backgrounds alone.

Uncorrelated sounds add in power, so mixing is done on mel power and needs no further FFT.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from edge_sc.dsp.frontend import LogMel
from edge_sc.engine.runner import Network
from edge_sc.engine.windows import cut_windows
from edge_sc.teaching.embeddings import EmbeddedWindows

NO_CHUNK = -1
_PEAK_WINDOW_S = 0.25
_GENERATED_DURATION_S = 3.0
_BATCH_SIZE = 64


@dataclass(frozen=True)
class MixtureOptions:
    audio_s_per_label: float = 128.0  # the total length of a label's windows
    max_audio_s: float = 2400.0  # for all labels together
    background_audio_s: float = 160.0  # of generated backgrounds alone
    generated_count: int = 36
    example_background_rate: float = 0.35  # of mixtures, whose background is an example of another label
    snr_range_db: tuple[float, float] = (-10.0, 12.0)  # between the loudest 250 ms of each sound
    gain_range_db: tuple[float, float] = (-20.0, 6.0)
    max_band_shift: float = 0.012  # as a fraction of the mel bands


@dataclass(frozen=True)
class MixtureWindows:
    embeddings: np.ndarray  # [windows, size]
    chunk_indices: np.ndarray  # [windows]: the foreground, or NO_CHUNK
    background_chunk_indices: np.ndarray  # [windows]: NO_CHUNK for a generated background


def _create_random_curve(size: int, knot_count: int, rng: np.random.Generator) -> np.ndarray:
    return np.interp(np.linspace(0, knot_count - 1, size), np.arange(knot_count), rng.standard_normal(knot_count))


def _synthesize_noise(sample_count: int, rate_hz: int, rng: np.random.Generator) -> np.ndarray:
    """Coloured noise with a random spectral envelope and amplitude modulation."""
    octaves = np.log2(np.fft.rfftfreq(sample_count, 1 / rate_hz).clip(min=30) / 30)
    gains_db = rng.uniform(-8, 1) * octaves + 5 * np.interp(octaves, np.arange(12), rng.standard_normal(12))
    noise = np.fft.irfft(np.fft.rfft(rng.standard_normal(sample_count)) * 10 ** (gains_db / 20), sample_count)
    modulation_db = rng.uniform(0, 5) * _create_random_curve(sample_count, int(rng.choice([3, 10, 300])), rng)
    return noise * 10 ** (modulation_db / 20)


def _synthesize_notes(sample_count: int, rate_hz: int, rng: np.random.Generator) -> np.ndarray:
    """Overlapping harmonic notes: steady like music, or gliding through formants like speech."""
    samples = np.zeros(sample_count)
    is_speech_like = rng.random() < 0.5
    for _ in range(12):
        size = int(rate_hz * rng.uniform(0.12, 0.35 if is_speech_like else 1.2))
        progress = np.linspace(0, 1, size)
        pitch_hz = rng.uniform(90, 260) if is_speech_like else 55 * 2 ** (rng.integers(48) / 12)
        pitches_hz = pitch_hz * 2 ** (is_speech_like * rng.normal(0, 0.2) * progress)
        sawtooth = (np.cumsum(pitches_hz) / rate_hz) % 1 - 0.5
        frequencies_hz = np.fft.rfftfreq(size, 1 / rate_hz)
        formants_hz = rng.uniform([300, 900, 2200], [800, 2200, 3200])[:, None]
        gains = (1 / (1 + ((frequencies_hz - formants_hz) / (90 if is_speech_like else 400)) ** 2)).sum(axis=0)
        envelope = np.sin(np.pi * progress) if is_speech_like else np.exp(-3 * progress)
        start = rng.integers(sample_count - size)
        samples[start : start + size] += envelope * np.fft.irfft(np.fft.rfft(sawtooth) * gains, size)
    return samples + 0.003 * samples.std() * rng.standard_normal(sample_count)


def _generate_backgrounds(log_mel: LogMel, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Mel power [frames, bands] of sounds at -30 dBFS."""
    rate_hz = log_mel.front_end.rate_hz
    powers = []
    for index in range(count):
        synthesize = _synthesize_notes if index % 2 else _synthesize_noise
        samples = synthesize(int(_GENERATED_DURATION_S * rate_hz), rate_hz, rng)
        powers.append(log_mel.compute_power((0.03 * samples / samples.std()).astype(np.float32)))
    return powers


class _Mixer:
    def __init__(self, log_mel: LogMel, window_frames: int, options: MixtureOptions, rng: np.random.Generator) -> None:
        self._log_mel = log_mel
        self._window_frames = window_frames
        self._options = options
        self._rng = rng
        self._peak_frames = max(1, round(_PEAK_WINDOW_S * log_mel.front_end.frames_per_s))

    def _measure_peak_power(self, power: np.ndarray) -> float:
        return float(uniform_filter1d(power.sum(axis=1, dtype=np.float64), self._peak_frames).max()) + 1e-30

    def _draw_gain(self, range_db: tuple[float, float]) -> float:
        return 10 ** (self._rng.uniform(*range_db) / 10)

    def _compress_power(self, power: np.ndarray) -> np.ndarray:
        return self._log_mel.compress_power((power * self._draw_gain(self._options.gain_range_db)).astype(np.float32))

    def _cut_background(self, power: np.ndarray) -> np.ndarray:
        return cut_windows(power, [int(self._rng.integers(len(power)))], self._window_frames, None)[0]

    def create_background(self, power: np.ndarray) -> np.ndarray:
        """A log-mel window of `power` alone, from loud to barely audible."""
        return self._compress_power(self._cut_background(power) * self._draw_gain((-30, 10)))

    def create_mixture(self, power: np.ndarray, centre_frame: int, background_power: np.ndarray) -> np.ndarray:
        """A log-mel window that has `centre_frame` of `power` in its middle half."""
        start = centre_frame - int(self._window_frames * self._rng.uniform(0.25, 0.75))
        foreground = cut_windows(power, [start], self._window_frames, 0.0)[0]
        bands = np.arange(power.shape[1])
        max_shift = round(self._options.max_band_shift * len(bands))
        foreground = foreground[:, (bands + self._rng.integers(-max_shift, max_shift + 1)).clip(0, bands[-1])]
        background = self._cut_background(background_power)
        scale = self._measure_peak_power(foreground) / self._measure_peak_power(background)
        scale /= self._draw_gain(self._options.snr_range_db)
        return self._compress_power(foreground + scale * background.astype(np.float64))


def embed_mixtures(
    log_mel: LogMel,
    network: Network,
    windows: EmbeddedWindows,
    chunk_label_indices: np.ndarray,
    options: MixtureOptions,
) -> MixtureWindows:
    """Deterministic: the same examples always give the same windows."""
    rng = np.random.default_rng(0)
    window_s = network.spec.window_frames / log_mel.front_end.frames_per_s
    mixer = _Mixer(log_mel, network.spec.window_frames, options, rng)
    generated_powers = _generate_backgrounds(log_mel, options.generated_count, rng)
    label_indices = chunk_label_indices[windows.chunk_indices]
    labels = np.unique(label_indices)
    has_power = np.isin(windows.chunk_indices, list(windows.chunk_powers))
    count_per_label = int(np.ceil(min(options.audio_s_per_label, options.max_audio_s / len(labels)) / window_s))

    # The index of the foreground's window, and that of the background's chunk.
    plan: list[tuple[int | None, int]] = [(None, NO_CHUNK)] * int(np.ceil(options.background_audio_s / window_s))
    for label in labels:
        weights = windows.weights * (has_power & (label_indices == label))
        other_chunks = np.unique(windows.chunk_indices[has_power & (label_indices != label)])
        for window_index in rng.choice(len(weights), count_per_label, p=weights / weights.sum()):
            uses_example = len(other_chunks) and rng.random() < options.example_background_rate
            plan.append((int(window_index), rng.choice(other_chunks) if uses_example else NO_CHUNK))

    def create_window(window_index: int | None, background_chunk: int) -> np.ndarray:
        background = generated_powers[rng.integers(len(generated_powers))]
        if background_chunk != NO_CHUNK:
            background = windows.chunk_powers[background_chunk]
        if window_index is None:
            return mixer.create_background(background)
        power = windows.chunk_powers[windows.chunk_indices[window_index]]
        return mixer.create_mixture(power, windows.centre_frames[window_index], background)

    embeddings = []
    for start in range(0, len(plan), _BATCH_SIZE):
        batch = [create_window(*item) for item in plan[start : start + _BATCH_SIZE]]
        embeddings.append(network.score_windows(batch)[1])
    return MixtureWindows(
        np.concatenate(embeddings),
        np.array([NO_CHUNK if index is None else windows.chunk_indices[index] for index, _ in plan]),
        np.array([background_chunk for _, background_chunk in plan]),
    )
