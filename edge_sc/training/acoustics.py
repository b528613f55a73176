"""Augmentation that changes what a sound is like, so the teacher hears it too: speed and reverberation."""

import math

import torch
from scipy.fft import next_fast_len
from torch import Tensor, fft

from edge_sc.training.corpus import Corpus
from edge_sc.training.random_tensors import sample_flags, sample_gains, sample_rows, sample_uniform

_ROOM_COUNT = 512
_REVERBERATION_PROBABILITY = 0.25
_DECAY_TIME_S = (0.1, 1.2)  # to -60 dB
_TAIL_GAIN_DB = (-12, 6)  # over the direct sound
_MAX_ABSORPTION_DB = 30  # at 8 kHz
_SPEED_STEPS_PER_OCTAVE = 40  # few distinct FFT sizes keep the FFT plans cached


class Acoustics:
    """Cuts crops of `crop_size` samples that are played faster or slower, some of them in a room."""

    def __init__(self, corpus: Corpus, crop_size: int) -> None:
        self._corpus = corpus
        self._crop_size = crop_size
        # The lead-in takes the part of the reverberation that a circular convolution wraps round.
        self._fft_size = next_fast_len(crop_size + crop_size // 4, real=True)
        self._rooms = self._build_rooms()

    def _build_rooms(self) -> Tensor:
        """[rooms, bins]: a direct path, an exponential tail and the air absorption of distance."""
        device = self._corpus.device
        rate_hz = self._corpus.rate_hz
        times_s = torch.arange(self._fft_size - self._crop_size, device=device) / rate_hz
        decay = 10 ** (-3 * times_s / sample_uniform(_DECAY_TIME_S, _ROOM_COUNT, device))
        tails = torch.randn_like(decay) * decay
        tails *= sample_gains(_TAIL_GAIN_DB, _ROOM_COUNT, device) / tails.norm(dim=1, keepdim=True)
        frequencies_hz = fft.rfftfreq(self._fft_size, 1 / rate_hz, device=device)
        distance = sample_uniform((0, 1), _ROOM_COUNT, device).square()
        absorption_db = _MAX_ABSORPTION_DB * distance * (frequencies_hz / 8000) ** 1.5
        return (1 + fft.rfft(tails, self._fft_size)) * 10 ** (-absorption_db / 20)

    def sample_crops(self, indices: Tensor, speed_octaves: float) -> tuple[Tensor, Tensor]:
        """Like `Corpus.sample_crops`, played at 2 ** `speed_octaves` times the speed."""
        speed = 2 ** (round(speed_octaves * _SPEED_STEPS_PER_OCTAVE) / _SPEED_STEPS_PER_OCTAVE)
        source_size = next_fast_len(math.ceil(self._fft_size * speed), real=True)
        size = round(source_size * self._crop_size / self._fft_size)
        crops, bounds = self._corpus.sample_crops(indices, size, source_size - size)
        bin_count = self._rooms.shape[1]
        spectra = fft.rfft(crops, norm="forward")[:, :bin_count]
        count = len(indices)
        rooms = sample_rows(self._rooms, count)[:, : spectra.shape[1]]
        spectra = torch.where(sample_flags(_REVERBERATION_PROBABILITY, count, crops.device), spectra * rooms, spectra)
        return fft.irfft(spectra, self._fft_size, norm="forward")[:, -self._crop_size :], bounds
