"""Unweighted third-octave levels after IEC 61260-1, from one FFT per second.

A frame is the last 2 s. Its window is power complementary at that overlap, so each sample has a total weight of 1
and the energy of a short sound does not depend on when it occurs. Levels lag the audio by 0.5 s on average.
"""

from functools import lru_cache

import numpy as np

from edge_sc.dsp.preprocessor import CHUNKS_PER_S

_DECADE_HZ = (20, 25, 31.5, 40, 50, 63, 80, 100, 125, 160)
NOMINAL_FREQUENCIES_HZ = (*(float(scale * base) for scale in (1, 10, 100) for base in _DECADE_HZ), 20000.0)
_MIDBAND_FREQUENCIES_HZ = 1000 * 10 ** (np.arange(-17, 14) / 10)
_EDGE_RATIO = 10 ** (1 / 20)  # of a band's upper edge to its midband frequency
_FILTER_ORDER = 6  # of the Butterworth low-pass prototype
_RESPONSE_RATIO = 2  # beyond this ratio to the midband frequency, the attenuation is over 95 dB


@lru_cache(maxsize=4)
def _design_bands(rate_hz: float, frame_size: int) -> tuple[np.ndarray, list[tuple[slice, np.ndarray]]]:
    """Returns the Vorbis window, and the FFT bins and their power gains for each band below the Nyquist frequency."""
    window = np.sin(np.pi / 2 * np.sin(np.pi * (np.arange(frame_size) + 0.5) / frame_size) ** 2)
    frequencies_hz = np.fft.rfftfreq(frame_size, 1 / rate_hz)
    # This quality factor makes the noise bandwidth equal the nominal bandwidth.
    half_angle = np.pi / 2 / _FILTER_ORDER
    quality = half_angle / np.sin(half_angle) / (_EDGE_RATIO - 1 / _EDGE_RATIO)
    bands = []
    for midband_hz in _MIDBAND_FREQUENCIES_HZ[rate_hz / 2 >= _MIDBAND_FREQUENCIES_HZ * _EDGE_RATIO]:
        bins = slice(*np.searchsorted(frequencies_hz, [midband_hz / _RESPONSE_RATIO, midband_hz * _RESPONSE_RATIO]))
        ratios = frequencies_hz[bins] / midband_hz
        bands.append((bins, 1 / (1 + (quality * (ratios - 1 / ratios)) ** (2 * _FILTER_ORDER))))
    return window.astype(np.float32), bands


class BandMeter:
    def __init__(self, rate_hz: float) -> None:
        self._chunk_size = round(rate_hz / CHUNKS_PER_S)
        self._frame_size = 2 * CHUNKS_PER_S * self._chunk_size
        self._window, self._bands = _design_bands(rate_hz, self._frame_size)
        self._frame: np.ndarray | None = None  # [channels, frame size]
        self._valid_size = 0  # of the samples in `_frame` that are not padding from before the stream
        self._pending: list[np.ndarray] = []

    def add_samples(self, channel_samples: np.ndarray) -> None:
        self._pending.append(channel_samples)

    def measure_seconds(self, chunk_counts: np.ndarray) -> np.ndarray:
        """Consumes that many chunks for each second. Returns the loudest channel's mean powers, [seconds, bands].

        A band that is not below the Nyquist frequency is NaN.
        """
        pending = np.concatenate(self._pending, axis=1)
        powers = np.full((len(chunk_counts), len(NOMINAL_FREQUENCIES_HZ)), np.nan)
        for index, size in enumerate(chunk_counts * self._chunk_size):
            powers[index, : len(self._bands)] = self._measure_frame(pending[:, :size])
            pending = pending[:, size:]
        self._pending = [pending.copy()]
        return powers

    def _measure_frame(self, samples: np.ndarray) -> np.ndarray:
        if self._frame is None:
            self._frame = np.zeros((len(samples), self._frame_size), np.float32)
        self._frame = np.concatenate([self._frame, samples], axis=1)[:, -self._frame_size :]
        self._valid_size = min(self._frame_size, self._valid_size + samples.shape[1])
        window = self._window
        if self._valid_size < self._frame_size:
            # The stream's abrupt start would leak into all bands, so the window is shortened to fit.
            window = np.zeros_like(window)
            window[-self._valid_size :] = self._window[np.linspace(0, len(window) - 1, self._valid_size).astype(int)]
        spectra = np.fft.rfft(self._frame * window)
        bin_powers = np.square(np.abs(spectra), dtype=np.float64) * (4 / self._frame_size / self._valid_size)
        return np.array([np.einsum("cb,b->c", bin_powers[:, bins], gains).max() for bins, gains in self._bands])
