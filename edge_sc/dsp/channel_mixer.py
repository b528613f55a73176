"""Mixes several channels to the mono signal that the model classifies. Sound levels do not come from this mix.

The channels are summed and scaled by the largest RMS over the sum of all RMS values. Identical channels, or one
channel beside silent ones, thus keep their amplitude, and the gain is continuous between those cases.
"""

import numpy as np

from edge_sc.dsp.dc_blocker import create_fade_out

_MIN_POWER = 1e-14  # about that of 24-bit quantisation noise
_MIN_ACTIVE_POWER_RATIO = 1e-3  # to the loudest channel; the polarity of a weaker channel is not tested
_OPPOSITE_PHASE_CORRELATION = -0.8


class ChannelMixer:
    def __init__(self, crossfade_size: int) -> None:
        """Weights change between chunks, with a crossfade of `crossfade_size` samples."""
        self._fade_out = create_fade_out(crossfade_size)
        self._previous_weights: np.ndarray | None = None  # [channels, 1]

    def mix_channels(self, chunks: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """[channels, chunks, size] and weights [channels, chunks] to mono [chunks, size]."""
        initial_weights = weights[:, :1] if self._previous_weights is None else self._previous_weights
        weight_changes = np.concatenate([initial_weights, weights[:, :-1]], axis=1) - weights
        self._previous_weights = weights[:, -1:]
        fade_out = self._fade_out[: chunks.shape[2]]
        fade_size = len(fade_out)
        mono = np.einsum("cn,cni->ni", weights, chunks)
        mono[:, :fade_size] += fade_out * np.einsum("cn,cni->ni", weight_changes, chunks[..., :fade_size])
        return mono


def compute_mix_weights(chunks: np.ndarray, means: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """Takes [channels, chunks, size] with each chunk's mean and variance, and returns weights [channels, chunks].

    A weight is negative where the channel is in opposite phase to the first active one, which it would cancel.
    """
    amplitudes = np.sqrt(powers + _MIN_POWER)
    max_amplitudes = amplitudes.max(axis=0)
    gains = max_amplitudes / amplitudes.sum(axis=0)

    is_active = powers > _MIN_ACTIVE_POWER_RATIO * max_amplitudes**2 + _MIN_POWER
    reference = (is_active.argmax(axis=0), np.arange(chunks.shape[1]))
    covariances = np.einsum("cni,ni->cn", chunks, chunks[reference]) / chunks.shape[2] - means * means[reference]
    is_opposite = is_active & (covariances < _OPPOSITE_PHASE_CORRELATION * amplitudes * amplitudes[reference])
    return np.where(is_opposite, -gains, gains)
