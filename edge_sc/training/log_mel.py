"""A front end in PyTorch, for batches on the training device."""

import numpy as np
import torch
from torch import Tensor, nn

from edge_sc.dsp.frontend import FrontEnd


class BatchLogMel(nn.Module):
    """[batch, samples] at `rate_hz` to [batch, frames, bands].

    At another rate than the front end's, the frames keep their duration and bin spacing, which saves resampling.
    Pre-emphasis is applied as a gain for each bin.
    """

    window: Tensor
    filterbank: Tensor

    def __init__(self, front_end: FrontEnd, rate_hz: int) -> None:
        super().__init__()
        self.front_end = front_end
        ratio = rate_hz / front_end.rate_hz
        self._fft_size = round(front_end.fft_size * ratio)
        self._hop_size = round(front_end.hop_size * ratio)
        window = torch.hann_window(round(front_end.window_size * ratio), periodic=front_end.periodic_window)
        self.register_buffer("window", window, persistent=False)

        phase = 2 * np.pi * front_end.bins_hz / front_end.rate_hz
        preemphasis_gain = np.abs(1 - front_end.preemphasis * np.exp(-1j * phase)) ** 2
        weights = front_end.create_filterbank() * preemphasis_gain[:, None] / ratio**2
        bin_count = self._fft_size // 2 + 1
        weights = np.pad(weights, ((0, max(0, bin_count - len(weights))), (0, 0)))[:bin_count]
        self.register_buffer("filterbank", torch.tensor(weights, dtype=torch.float32), persistent=False)

    def forward(self, samples: Tensor) -> Tensor:
        front_end = self.front_end
        spectrum = torch.stft(
            samples, self._fft_size, self._hop_size, len(self.window), self.window, return_complex=True
        )
        spectrum = spectrum.transpose(1, 2)[:, : samples.shape[1] // self._hop_size]
        power = torch.addcmul(spectrum.real.square(), spectrum.imag, spectrum.imag) @ self.filterbank
        floored = power + front_end.floor if front_end.floor_mode == "add" else power.clamp(min=front_end.floor)
        return floored.log() * front_end.scale + front_end.offset
