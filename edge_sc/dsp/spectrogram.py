"""A spectrogram for display."""

from dataclasses import dataclass

import numpy as np
import soxr

from edge_sc.dsp.frontend import FrontEnd, LogMel, MelStream

FRAMES_PER_S = 128
# A cell is one byte, with these power densities at 1 and 255. 0 means no audio.
FLOOR_DB = -130.0
CEILING_DB = -20.0
_MAX_RATE_HZ = 32_000
_WINDOW_HOPS = 4
_HANN_MEAN_SQUARE = 3 / 8


@dataclass(frozen=True)
class Resolution:
    bands: int
    frames_per_column: int

    @property
    def column_s(self) -> float:
        return self.frames_per_column / FRAMES_PER_S


FINE = Resolution(192, 2)
COARSE = Resolution(48, 32)  # four columns a second: too few to reconstruct speech


class Spectrogram:
    """Mel bands from 0 Hz to half of `rate_hz`, in decibels relative to full scale per hertz."""

    def __init__(self, source_rate_hz: float, resolution: Resolution) -> None:
        hop_size = int(min(source_rate_hz, _MAX_RATE_HZ) // FRAMES_PER_S)
        self.rate_hz = hop_size * FRAMES_PER_S
        self._frames_per_column = resolution.frames_per_column
        self._resampler = soxr.ResampleStream(source_rate_hz, self.rate_hz, 1, dtype="float32")
        window_size = _WINDOW_HOPS * hop_size
        fft_size = 2 << (window_size - 1).bit_length()  # zero-padded, so that the narrowest bands contain a bin
        codes_per_db = 254 / (CEILING_DB - FLOOR_DB)
        density_db = 10 * np.log10(2 / (fft_size * window_size * _HANN_MEAN_SQUARE))
        front_end = FrontEnd.model_construct(
            rate_hz=self.rate_hz,
            fft_size=fft_size,
            window_size=window_size,
            hop_size=hop_size,
            mel_scale="slaney",
            bands=resolution.bands,
            low_hz=0,
            high_hz=self.rate_hz / 2,
            floor=1e-20,
            scale=codes_per_db * 10 / np.log(10),
            offset=1.5 + codes_per_db * (density_db - FLOOR_DB),
        )
        self._log_mel = LogMel(front_end)
        self._mel_stream = MelStream(self._log_mel)
        self._buffer = np.empty((0, resolution.bands), np.float32)  # the frames of an incomplete column

    def process_block(self, samples: np.ndarray, is_final: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Returns the mono samples at `rate_hz`, and uint8 cells [columns, bands]."""
        samples = self._resampler.resample_chunk(samples, last=is_final)
        power = np.concatenate([self._buffer, self._mel_stream.process_block(samples, is_final)])
        frame_count = len(power) - len(power) % self._frames_per_column
        self._buffer = power[frame_count:]
        columns = power[:frame_count].reshape(-1, self._frames_per_column, power.shape[1]).mean(axis=1)
        return samples, self._log_mel.compress_power(columns).clip(1, 255).astype(np.uint8)
