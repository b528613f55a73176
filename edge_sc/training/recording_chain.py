"""Augmentation that a listener should ignore, so only the student hears it: microphone, noise, level and bandwidth."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, fft

from edge_sc.audio.files import find_audio_files, read_mono
from edge_sc.errors import UserError
from edge_sc.training.envelopes import compute_loud_rms
from edge_sc.training.random_tensors import sample_flags, sample_gains, sample_rows, sample_uniform

_IMPULSE_RESPONSE_S = 0.2


@dataclass(frozen=True)
class RecordingChainOptions:
    """Levels are of a crop's loudest part; noise is relative to that."""

    level_dbfs: tuple[float, float] = (-62, -8)
    quiet_level_dbfs: tuple[float, float] = (-75, -36)
    measured_microphone_probability: float = 0.35
    equalizer_probability: float = 0.6
    equalizer_ripple_db: float = 4.0
    high_pass_probability: float = 0.3
    noise_probability: float = 0.65
    noise_db: tuple[float, float] = (-58, -10)
    hum_probability: float = 0.2  # of the noises
    clipping_probability: float = 0.05
    quantization_probability: float = 0.4  # to 16 bits
    narrowband_fraction: float = 0.16
    narrowband_cutoffs_hz: tuple[float, ...] = (3400, 3700, 3800, 3800, 3900, 3950, 5300, 7000)
    silent_padding_probability: float = 0.4  # a stream has no noise before its start and after its end


class RecordingChain:
    """Holds `table_size` random microphones and noises, and passes crops through random pairs of them."""

    def __init__(
        self,
        rate_hz: int,
        crop_size: int,
        table_size: int,
        microphone_directory: Path | None,
        device: torch.device,
        options: RecordingChainOptions | None = None,
    ) -> None:
        self._options = options or RecordingChainOptions()
        self._rate_hz = rate_hz
        self._crop_size = crop_size
        self._device = device
        self._frequencies_hz = fft.rfftfreq(crop_size, 1 / rate_hz, device=device)
        self._cutoffs_hz = torch.tensor(self._options.narrowband_cutoffs_hz, device=device)[:, None]
        self._microphones = self._build_equalizers(table_size)
        if microphone_directory:
            measured = sample_rows(self._read_microphones(microphone_directory), table_size)
            is_measured = sample_flags(self._options.measured_microphone_probability, table_size, device)
            self._microphones = self._microphones * torch.where(is_measured, measured, 1)
        self._noises = self._build_noises(table_size)

    def _read_microphones(self, directory: Path) -> Tensor:
        """[microphones, bins], without the delay before each impulse."""
        paths = find_audio_files(directory)
        if not paths:
            raise UserError(f"there are no impulse responses in {directory}")
        responses = []
        for path in paths:
            impulse = read_mono(path, self._rate_hz)
            start = max(0, int(np.abs(impulse).argmax()) - 16)
            response = np.fft.rfft(impulse[start : start + round(_IMPULSE_RESPONSE_S * self._rate_hz)], self._crop_size)
            responses.append(response / max(np.abs(response).max(), 1e-9))
        return torch.tensor(np.array(responses, np.complex64), device=self._device)

    def _build_equalizers(self, count: int) -> Tensor:
        """[count, bins]: ripples that are smooth on the mel scale, and at times a high-pass filter."""
        options = self._options
        mels = torch.log1p(self._frequencies_hz / 700)
        orders = torch.arange(1, 9, device=self._device)[:, None]
        ripples = torch.cos(orders * torch.pi * mels / mels[-1]) / orders**0.8
        gain_db = options.equalizer_ripple_db * torch.randn(count, len(orders), device=self._device) @ ripples
        corner_hz = 20 * 20 ** sample_uniform((0, 1), count, self._device)
        high_pass_db = -10 * torch.log10(1 + (corner_hz / (self._frequencies_hz + 1)) ** 4)
        gain_db += high_pass_db * sample_flags(options.high_pass_probability, count, self._device)
        gain_db *= sample_flags(options.equalizer_probability, count, self._device)
        return 10 ** (gain_db / 20) * (self._frequencies_hz > 10)

    def _build_noises(self, count: int) -> Tensor:
        """[count, crop_size] of unit RMS: white to brown noise, some with the harmonics of mains hum."""
        device = self._device
        corner_hz = sample_uniform((20, 200), count, device)
        tilt = (self._frequencies_hz + corner_hz) ** -sample_uniform((0, 1.1), count, device)
        noises = fft.irfft(torch.randn_like(tilt, dtype=torch.complex64) * tilt, self._crop_size)
        noises /= noises.std(dim=1, keepdim=True)
        hum_count = math.ceil(self._options.hum_probability * count)
        mains_hz = torch.where(sample_flags(0.5, hum_count, device), 50, 60)
        phase = 2 * torch.pi * mains_hz * torch.arange(self._crop_size, device=device) / self._rate_hz
        for harmonic in range(1, 16):
            amplitude = 6 * sample_uniform((0, 1), hum_count, device) ** 3 / harmonic
            phase_offset = sample_uniform((0, 2 * torch.pi), hum_count, device)
            noises[:hum_count] += amplitude * torch.sin(harmonic * phase + phase_offset)
        return noises / noises.std(dim=1, keepdim=True)

    def _limit_bandwidth(self, samples: Tensor) -> None:
        """Low-pass filters the first rows in place. A low sample rate leaves nothing above it, not even noise."""
        count = int(self._options.narrowband_fraction * len(samples) + torch.rand(()))
        if count:
            passband = ((sample_rows(self._cutoffs_hz, count) - self._frequencies_hz) / 100).clamp(0, 1)
            samples[:count] = fft.irfft(fft.rfft(samples[:count]) * passband, self._crop_size)

    def record_crops(self, samples: Tensor, bounds: Tensor, is_quiet: Tensor) -> Tensor:
        """`bounds` [batch, 2] are the audio's start and end as fractions of the crop; `is_quiet` is [batch, 1]."""
        options = self._options
        count = len(samples)
        device = self._device
        samples = fft.irfft(fft.rfft(samples).mul_(sample_rows(self._microphones, count)), self._crop_size)
        samples /= compute_loud_rms(samples)
        has_noise = sample_flags(options.noise_probability, count, device)
        samples.addcmul_(sample_rows(self._noises, count), sample_gains(options.noise_db, count, device) * has_noise)
        is_clipped = sample_flags(options.clipping_probability, count, device)
        limit = torch.where(is_clipped, sample_uniform((0.7, 3), count, device), torch.inf)
        samples.clamp_(-limit, limit)

        quiet_gain = sample_gains(options.quiet_level_dbfs, count, device)
        gain = torch.where(is_quiet, quiet_gain, sample_gains(options.level_dbfs, count, device))
        steps_per_unit = torch.where(sample_flags(options.quantization_probability, count, device), 2.0**15, 2.0**23)
        samples.mul_(gain * steps_per_unit).round_().div_(steps_per_unit)
        self._limit_bandwidth(samples)

        has_silent_padding = sample_flags(options.silent_padding_probability, count, device)
        starts = torch.where(has_silent_padding, bounds[:, :1], 0)
        ends = torch.where(has_silent_padding, bounds[:, 1:], 1)
        times = torch.linspace(0, 1, self._crop_size, device=device)
        return samples.masked_fill_((times < starts) | (times > ends), 0)
