"""Log-mel frames from mono samples, whole or streamed."""

import math
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from edge_sc.dsp.filterbank import create_kaldi_filterbank, create_slaney_filterbank

# FFT and BLAS kernels round differently for different row counts. Always passing the same groups
# makes every frame independent of the block sizes.
GROUP_FRAMES = 32
_BATCH_FRAMES = 4 * GROUP_FRAMES  # one batch's spectra stay in the L2 cache
_BANDS_PER_TILE = 16  # skips the filterbank's zeros, and is too small for BLAS to use threads


class FrontEnd(BaseModel):
    """A frame is `scale * ln(mel power, floored) + offset`. Sizes are in samples."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    rate_hz: int = Field(ge=1000, le=384_000)
    fft_size: int = Field(ge=16, le=16_384)
    window_size: int = Field(ge=16, le=16_384)
    hop_size: int = Field(ge=1, le=16_384)
    periodic_window: bool = True
    # "centred" reflects half an FFT at both ends. "kaldi" pads nothing, and removes the mean and applies
    # the pre-emphasis inside each frame.
    framing: Literal["centred", "kaldi"] = "centred"
    preemphasis: float = 0.0
    mel_scale: Literal["slaney", "kaldi"]
    bands: int = Field(ge=1, le=1024)
    low_hz: float = Field(ge=0)
    high_hz: float = Field(gt=0)
    floor: float = Field(gt=0)
    floor_mode: Literal["add", "max"] = "add"
    scale: float
    offset: float
    padding: float | None = None  # the value of frames outside the audio; None means that of silence

    @property
    def frames_per_s(self) -> float:
        return self.rate_hz / self.hop_size

    @property
    def units_per_db(self) -> float:
        """The change of a frame's values for a gain of 1 dB."""
        return self.scale * math.log(10) / 10

    @property
    def frame_size(self) -> int:
        return self.fft_size if self.framing == "centred" else self.window_size

    @property
    def bins_hz(self) -> np.ndarray:
        return np.fft.rfftfreq(self.fft_size, 1 / self.rate_hz)

    def create_filterbank(self) -> np.ndarray:
        create_weights = create_slaney_filterbank if self.mel_scale == "slaney" else create_kaldi_filterbank
        return create_weights(self.bins_hz, self.bands, self.low_hz, self.high_hz)


class LogMel:
    """Computes a front end's frames. It is stateless, so any number of streams can share one."""

    def __init__(self, front_end: FrontEnd) -> None:
        self.front_end = front_end
        hann = np.hanning(front_end.window_size + front_end.periodic_window)[: front_end.window_size]
        pad_size = front_end.frame_size - front_end.window_size
        self._window = np.pad(hann, (pad_size // 2, pad_size - pad_size // 2)).astype(np.float32)
        # Each row is repeated, so that the matrix product also sums the squared real and imaginary parts.
        weights = np.repeat(front_end.create_filterbank() * front_end.fft_size**2, 2, axis=0).astype(np.float32)
        self._filterbank_tiles = []
        for first_band in range(0, front_end.bands, _BANDS_PER_TILE):
            bands = slice(first_band, first_band + _BANDS_PER_TILE)
            nonzero_rows = np.flatnonzero(weights[:, bands].any(axis=1))
            rows = slice(nonzero_rows[0], nonzero_rows[-1] + 1) if len(nonzero_rows) else slice(0, 1)
            self._filterbank_tiles.append((rows, bands, np.ascontiguousarray(weights[rows, bands])))

    @cached_property
    def padding_value(self) -> float:
        if self.front_end.padding is not None:
            return self.front_end.padding
        return float(self.compress_power(np.zeros(1, np.float32))[0])

    def create_padding(self, frame_count: int) -> np.ndarray:
        return np.full((frame_count, self.front_end.bands), self.padding_value, np.float32)

    def compute_group_power(self, samples: np.ndarray, group_count: int) -> np.ndarray:
        """Mel power [group_count * GROUP_FRAMES, bands]. `samples` is contiguous, and starts with the first frame."""
        front_end = self.front_end
        frame_count = group_count * GROUP_FRAMES
        strides = (front_end.hop_size * samples.itemsize, samples.itemsize)
        frames = np.ndarray((frame_count, front_end.frame_size), samples.dtype, samples, strides=strides)
        power = np.empty((frame_count, front_end.bands), np.float32)
        for start in range(0, frame_count, _BATCH_FRAMES):
            batch = frames[start : start + _BATCH_FRAMES]
            if front_end.framing == "kaldi":
                batch = batch - batch.mean(axis=1, keepdims=True)
                batch -= np.float32(front_end.preemphasis) * np.hstack([batch[:, :1], batch[:, :-1]])
            # Without `norm`, NumPy uses its float64 transform, which takes nearly twice as long.
            spectrum = np.fft.rfft(batch * self._window, front_end.fft_size, norm="forward")
            squares = spectrum.view(np.float32).reshape(len(batch) // GROUP_FRAMES, GROUP_FRAMES, -1)
            np.square(squares, out=squares)
            batch_power = power[start : start + _BATCH_FRAMES].reshape(len(squares), GROUP_FRAMES, -1)
            for rows, bands, weights in self._filterbank_tiles:
                np.matmul(squares[..., rows], weights, out=batch_power[..., bands])
        return power

    def compress_power(self, power: np.ndarray) -> np.ndarray:
        """Converts float32 mel power to log-mel frames, in place."""
        front_end = self.front_end
        if front_end.floor_mode == "add":
            power += front_end.floor
        else:
            np.maximum(power, front_end.floor, out=power)
        np.log(power, out=power)
        power *= front_end.scale
        power += front_end.offset
        return power

    def compute_power(self, samples: np.ndarray) -> np.ndarray:
        """Mel power [frames, bands] of a whole clip."""
        return MelStream(self).process_block(samples, is_final=True)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """Log-mel [frames, bands] of a whole clip."""
        return self.compress_power(self.compute_power(samples))


class MelStream:
    """Mel power of one stream. The result does not depend on the block sizes."""

    def __init__(self, log_mel: LogMel) -> None:
        front_end = log_mel.front_end
        self._log_mel = log_mel
        self._front_end = front_end
        self._pad_size = front_end.fft_size // 2 if front_end.framing == "centred" else 0
        self._buffer = np.empty(0, np.float32)
        self._previous_sample = np.empty(0, np.float32)
        self._is_start_padded = False
        self._no_frames = np.empty((0, front_end.bands), np.float32)

    def process_block(self, samples: np.ndarray, is_final: bool = False) -> np.ndarray:
        """Returns mel power [frames, bands], in whole groups of frames unless `is_final`."""
        front_end = self._front_end
        if front_end.preemphasis and front_end.framing == "centred":
            samples = self._apply_preemphasis(samples)
        buffer = self._pad_ends(np.concatenate([self._buffer, samples], dtype=np.float32), is_final)

        # The reflection at the end needs one sample more than the frames do.
        sample_count = len(buffer) if is_final else len(buffer) - 1
        frame_count = max(0, (sample_count - front_end.frame_size) // front_end.hop_size + 1)
        group_count = frame_count // GROUP_FRAMES
        if is_final:
            group_count = math.ceil(frame_count / GROUP_FRAMES)
            buffer = np.concatenate([buffer, np.zeros(GROUP_FRAMES * front_end.hop_size, np.float32)])
        self._buffer = buffer[group_count * GROUP_FRAMES * front_end.hop_size :]
        if not group_count:
            return self._no_frames
        return self._log_mel.compute_group_power(buffer, group_count)[:frame_count]

    def count_missing_samples(self) -> int:
        """A lower bound on the samples that the next group of frames still needs."""
        group_size = (GROUP_FRAMES - 1) * self._front_end.hop_size + self._front_end.frame_size + 1
        return group_size - len(self._buffer) - (0 if self._is_start_padded else self._pad_size)

    def _apply_preemphasis(self, samples: np.ndarray) -> np.ndarray:
        joined = np.concatenate([self._previous_sample, samples], dtype=np.float32)
        self._previous_sample = joined[-1:]
        return joined[1:] - np.float32(self._front_end.preemphasis) * joined[:-1]

    def _pad_ends(self, buffer: np.ndarray, is_final: bool) -> np.ndarray:
        pad_size = self._pad_size
        if not self._is_start_padded and len(buffer) and (len(buffer) > pad_size or is_final):
            buffer = np.concatenate([_create_reflection(buffer, pad_size)[::-1], buffer])
            self._is_start_padded = True
        if is_final and self._is_start_padded:
            buffer = np.concatenate([buffer, _create_reflection(buffer[::-1], pad_size)])
        return buffer


def _create_reflection(samples: np.ndarray, size: int) -> np.ndarray:
    """Returns the `size` samples after the first, zero-padded if there are fewer."""
    available = samples[1 : size + 1]
    reflection = np.zeros(size, np.float32)
    reflection[: len(available)] = available
    return reflection


# Half a second is exactly 32 frames. The lowest band starts above FFT bin 1, the last one that a Hann
# window lets a DC offset reach. The floor lies near the noise of 16-bit audio.
EDGE_FRONT_END = FrontEnd(
    rate_hz=16_000,
    fft_size=512,
    window_size=512,
    hop_size=250,
    mel_scale="slaney",
    bands=96,
    low_hz=31.25,
    high_hz=7600,
    floor=1e-9,
    scale=0.25,
    offset=2.5,
)
# The paper's decibels relative to each clip's maximum need the whole clip, so the reference is fixed.
MCLNN_FRONT_END = FrontEnd(
    rate_hz=22_050,
    fft_size=1024,
    window_size=1024,
    hop_size=512,
    mel_scale="slaney",
    bands=60,
    low_hz=0,
    high_hz=11_025,
    floor=1e-6,
    floor_mode="max",
    scale=10 / np.log(10),
    offset=-20,
)
PASST_FRONT_END = FrontEnd(
    rate_hz=32_000,
    fft_size=1024,
    window_size=800,
    hop_size=320,
    periodic_window=False,
    preemphasis=0.97,
    mel_scale="kaldi",
    bands=128,
    low_hz=0,
    high_hz=15_000,
    floor=1e-5,
    scale=0.2,
    offset=0.9,
)
