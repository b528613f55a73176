"""A sound level meter after IEC 61672-1, with the weightings A, C and F, at the source's own rate.

Each channel is metered separately, and a reading is that of the loudest. Summing the channels first would make the
level depend on their correlation, and on noise in a channel that is not in use.
"""

from copy import copy
from functools import lru_cache, reduce
from itertools import count

import numpy as np
from numpy.lib.stride_tricks import as_strided

from edge_sc.dsp.preprocessor import CHUNKS_PER_S, PreprocessedAudio

_ENVELOPE_COUNT = 4  # values in a chunk
# One for each chunk. Powers are relative to full scale, where a full-scale 1 kHz sine has 0.5.
READING = np.dtype(
    [
        ("duration_s", "f8"),
        ("mean_power", "f8"),  # A-weighted, like the next three
        ("peak_fast_power", "f8"),
        ("fast_power", "f8"),  # at the end of the chunk
        ("envelope_powers", "f8", _ENVELOPE_COUNT),  # the mean powers of equal parts of the chunk
        ("c_mean_power", "f8"),
        ("c_peak_power", "f8"),  # the largest squared sample
        ("clipped", "?"),
    ]
)
_POWER_COUNT = 5 + _ENVELOPE_COUNT  # the values between `duration_s` and `clipped`
_FLAT_READING = np.dtype([("duration_s", "f8"), ("powers", "f8", _POWER_COUNT), ("clipped", "?")])
_C_POLES_HZ = (20.598997, 20.598997, 12194.217, 12194.217)
_A_POLES_HZ = (*_C_POLES_HZ, 107.65265, 737.86223)
_FAST_TIME_CONSTANT_S = 0.125
_SUBCHUNK_COUNT = 16  # the fast level is sampled this many times in a chunk
_FAST_TAP_COUNT = 24 * _SUBCHUNK_COUNT  # the exponential has decayed by 100 dB at the last tap
_DELAY_SAMPLES = 24  # for the pre-ringing of a response that is band-limited at the Nyquist frequency


def _compute_response(frequencies_hz: np.ndarray, poles_hz: tuple[float, ...]) -> np.ndarray:
    zero_count = len(poles_hz) - 2
    return (1j * frequencies_hz) ** zero_count / np.prod([1j * frequencies_hz + pole for pole in poles_hz], axis=0)


def _is_fast_fft_size(size: int) -> bool:
    """Whether 2, 3 and 5 are the only prime factors."""
    return 30**20 % size == 0


@lru_cache(maxsize=8)
def _design_filter(rate_hz: float, chunk_size: int, poles_hz: tuple[float, ...]) -> tuple[int, np.ndarray]:
    """Returns an FFT size for overlap-save, and the spectrum of the analogue filter's impulse response.

    The usual bilinear filter is over 1 dB low at 10 kHz at 48 kHz, and worse at lower rates.
    """
    fft_size = next(size for size in count(chunk_size * 3 // 2 + _DELAY_SAMPLES) if _is_fast_fft_size(size))
    frequencies_hz = np.fft.rfftfreq(4 * fft_size, 1 / rate_hz)
    response = _compute_response(frequencies_hz, poles_hz) / abs(_compute_response(np.array(1000.0), poles_hz))
    impulse = np.roll(np.fft.irfft(response), _DELAY_SAMPLES)[: fft_size - chunk_size + 1]
    # Without a taper, truncation error would exceed the -39 dB response at 31.5 Hz.
    taper = np.hanning(2 * _DELAY_SAMPLES + 1)[:_DELAY_SAMPLES]
    impulse[:_DELAY_SAMPLES] *= taper
    impulse[-_DELAY_SAMPLES:] *= taper[::-1]
    return fft_size, (np.fft.rfft(impulse - impulse.mean(), fft_size) * fft_size).astype(np.complex64)


def _has_identical_channels(channel_samples: np.ndarray) -> bool:
    return bool((channel_samples[1:] == channel_samples[0]).all())


class LevelMeter:
    """The readings do not depend on how the chunks are grouped into calls, but larger groups cost less."""

    def __init__(self, rate_hz: float) -> None:
        self._rate_hz = rate_hz
        self._chunk_size = round(rate_hz / CHUNKS_PER_S)
        # One meter serves all channels until they differ: a sound server delivers a mono microphone as stereo.
        self._channel_meters = [_ChannelMeter(rate_hz)]

    def measure_audio(self, *parts: PreprocessedAudio) -> np.ndarray:
        """Returns one READING for each chunk of the consecutive `parts`. Only a stream's last chunk may be short."""
        clipped = [flag for part in parts for flag in part.clipped]
        readings = np.empty(len(clipped), _FLAT_READING)
        if not clipped:
            return readings.view(READING)
        arrays = [part.channel_samples for part in parts if part.clipped]
        if len(self._channel_meters) < len(arrays[0]) and not all(map(_has_identical_channels, arrays)):
            self._channel_meters = [copy(self._channel_meters[0]) for _ in arrays[0]]
        frame_count = sum(array.shape[1] for array in arrays)
        pad_size = -frame_count % self._chunk_size
        channel_powers = [
            meter.measure_samples([array[index] for array in arrays], pad_size)
            for index, meter in enumerate(self._channel_meters)
        ]
        readings["powers"] = reduce(np.maximum, channel_powers)
        readings["duration_s"] = self._chunk_size / self._rate_hz
        readings["duration_s"][-1] = (self._chunk_size - pad_size) / self._rate_hz
        readings["clipped"] = clipped
        return readings.view(READING)


class _ChannelMeter:
    """Replaces its state arrays and never modifies them, so a shallow copy is independent."""

    def __init__(self, rate_hz: float) -> None:
        self._chunk_size = round(rate_hz / CHUNKS_PER_S)
        self._fft_size, self._a_response = _design_filter(rate_hz, self._chunk_size, _A_POLES_HZ)
        _, self._c_response = _design_filter(rate_hz, self._chunk_size, _C_POLES_HZ)
        self._overlap = np.zeros(self._fft_size - self._chunk_size, np.float32)
        subchunk_edges = np.arange(_SUBCHUNK_COUNT + 1) * self._chunk_size // _SUBCHUNK_COUNT
        self._subchunk_starts = subchunk_edges[:-1]
        self._subchunk_sizes = np.diff(subchunk_edges)
        decay = np.exp(-self._chunk_size / _SUBCHUNK_COUNT / rate_hz / _FAST_TIME_CONSTANT_S)
        self._fast_taps = (1 - decay) * decay ** np.arange(_FAST_TAP_COUNT)
        self._recent_powers = np.zeros(_FAST_TAP_COUNT - 1)  # of subchunks

    def measure_samples(self, parts: list[np.ndarray], pad_size: int) -> np.ndarray:
        """Returns the powers of READING, [chunks, _POWER_COUNT]. The last chunk lacks `pad_size` samples."""
        spectra = self._transform_windows(parts, pad_size)
        result = np.empty((len(spectra), _POWER_COUNT))
        a_squares = self._compute_squares(spectra * self._a_response, pad_size)
        energies = np.add.reduceat(a_squares, self._subchunk_starts, axis=1).astype(np.float64)  # [chunks, subchunks]
        subchunk_powers = energies / self._subchunk_sizes
        powers = np.concatenate([self._recent_powers, subchunk_powers.reshape(-1)])
        self._recent_powers = powers[1 - _FAST_TAP_COUNT :]
        fast_powers = np.convolve(powers, self._fast_taps, "valid").reshape(energies.shape)
        result[:, 0] = energies.sum(axis=1) / self._chunk_size
        result[:, 1] = fast_powers.max(axis=1)
        result[:, 2] = fast_powers[:, -1]
        result[:, 3:-2] = subchunk_powers.reshape(len(spectra), _ENVELOPE_COUNT, -1).mean(axis=2)

        spectra *= self._c_response
        c_squares = self._compute_squares(spectra, pad_size)
        result[:, -2] = c_squares.sum(axis=1) / self._chunk_size
        result[:, -1] = c_squares.max(axis=1)
        if pad_size:
            frame_count = self._chunk_size - pad_size
            result[-1, [0, -2]] *= self._chunk_size / frame_count
            result[-1, 2] = fast_powers[-1, max(0, frame_count * _SUBCHUNK_COUNT // self._chunk_size - 1)]
        return result

    def _transform_windows(self, parts: list[np.ndarray], pad_size: int) -> np.ndarray:
        """The first half of an overlap-save convolution, which both weightings share. Returns [chunks, bins]."""
        overlap_size = len(self._overlap)
        joined = np.concatenate([self._overlap, *parts, np.zeros(pad_size, np.float32)])
        self._overlap = joined[-overlap_size:].copy()
        shape = ((len(joined) - overlap_size) // self._chunk_size, self._fft_size)
        windows = as_strided(joined, shape, (self._chunk_size * joined.itemsize, joined.itemsize))
        return np.fft.rfft(windows, norm="forward")

    def _compute_squares(self, spectra: np.ndarray, pad_size: int) -> np.ndarray:
        """Returns the squared samples, [chunks, size]."""
        squares = np.square(np.fft.irfft(spectra, self._fft_size)[:, len(self._overlap) :])
        if pad_size:
            squares[-1, -pad_size:] = 0
        return squares
