"""Converts a source's samples to DC-free mono at the model's rate, and measures each chunk's power."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import soxr

from edge_sc.dsp.channel_mixer import ChannelMixer, compute_mix_weights
from edge_sc.dsp.dc_blocker import DcBlocker, smooth_offset_changes
from edge_sc.dsp.limits import check_channels, check_format
from edge_sc.errors import UserError

CHUNKS_PER_S = 8
_MAX_BLOCK_SAMPLES = 512_000  # larger blocks are split, which bounds the working memory
_MIX_CROSSFADE_S = 0.005
_MAX_SAMPLE = 2.0**31  # float files that hold raw integer counts stay finite through the FFT
_CLIPPING_THRESHOLD = 0.99
# A dead signal is constant or toggles its least significant bits. Real ambience at this level takes many more values.
_MAX_DEAD_RANGE = 8 / 2**15
_MAX_DEAD_VALUE_COUNT = 9
_PROBE_COUNT = 16

_NO_SAMPLES = np.empty(0, np.float32)


class PreprocessedAudio(NamedTuple):
    """The chunks that a block completed."""

    channel_samples: np.ndarray = _NO_SAMPLES[None]  # [channels, frames], at the source's rate
    source_samples: np.ndarray = _NO_SAMPLES  # mono, at the source's rate
    model_samples: np.ndarray = _NO_SAMPLES  # mono, at the target rate
    powers: Sequence[float] = ()  # for each chunk: the loudest channel's, unweighted, and 0 if there is no signal
    clipped: Sequence[bool] = ()  # for each chunk: in any channel


_NO_AUDIO = PreprocessedAudio()


def convert_to_float(samples: np.ndarray) -> np.ndarray:
    """[frames, channels] float32 with full scale at 1, from floats or 8 to 32-bit PCM integers."""
    samples = np.asarray(samples)
    if samples.ndim not in (1, 2):
        raise UserError(f"samples must be [frames] or [frames, channels], not of shape {samples.shape}")
    if samples.ndim == 1:
        samples = samples[:, None]
    if samples.dtype.kind == "f":
        return samples.astype(np.float32, copy=False)
    if samples.dtype.kind not in "iu" or samples.dtype.itemsize > 4:
        raise UserError(f"samples must be floats or 8 to 32-bit integers, not {samples.dtype}")
    # The midpoint of unsigned PCM becomes a DC offset, which is removed like any other.
    return np.multiply(samples, 2.0 ** (1 - 8 * samples.dtype.itemsize), dtype=np.float32)


def split_block(block: np.ndarray) -> list[np.ndarray]:
    """Splits a block along its frames into views of at most _MAX_BLOCK_SAMPLES samples."""
    block = np.asarray(block)
    if block.size <= _MAX_BLOCK_SAMPLES:
        return [block]
    channel_count = convert_to_float(block[:1]).size
    frame_count = max(1, _MAX_BLOCK_SAMPLES // channel_count)
    return [block[start : start + frame_count] for start in range(0, len(block), frame_count)]


def _compute_variances(chunks: np.ndarray, means: np.ndarray) -> np.ndarray:
    """[channels, chunks, size] and their means to [channels, chunks]."""
    squared_means = means * means
    variances: np.ndarray = np.einsum("cni,cni->cn", chunks, chunks) / chunks.shape[2] - squared_means
    # After a step in the DC offset the mean dominates, and the difference above is mostly rounding error.
    is_imprecise = variances < squared_means
    if is_imprecise.any():
        variances[is_imprecise] = chunks[is_imprecise].var(axis=1)
    return variances


def _find_dead_chunks(chunks: np.ndarray) -> list[int]:
    """The indices in [channels, chunks, size] where each channel is constant or toggles its least significant bits."""
    probes = chunks[..., :: max(1, chunks.shape[2] // _PROBE_COUNT)]
    probe_ranges = (probes.max(axis=2) - probes.min(axis=2)).max(axis=0)
    candidates = (probe_ranges <= _MAX_DEAD_RANGE).nonzero()[0]
    if not len(candidates):
        return []
    ordered = np.sort(chunks[:, candidates], axis=2)
    has_few_values = np.count_nonzero(np.diff(ordered, axis=2), axis=2) < _MAX_DEAD_VALUE_COUNT
    has_small_range = ordered[..., -1] - ordered[..., 0] <= _MAX_DEAD_RANGE
    return candidates[np.all(has_few_values & has_small_range, axis=0)].tolist()


def _sanitize_samples(block: np.ndarray, chunk_count: int) -> tuple[np.ndarray, list[bool]]:
    """Replaces NaN, infinite and out-of-range samples with 0. Also returns whether each chunk is clipped."""
    if block.min() > -_CLIPPING_THRESHOLD and block.max() < _CLIPPING_THRESHOLD:
        return block, [False] * chunk_count
    chunks = block.reshape(chunk_count, -1)
    peaks = np.maximum(chunks.max(axis=1), -chunks.min(axis=1))
    if not peaks.max() <= _MAX_SAMPLE:
        return _sanitize_samples(np.where(np.abs(block) <= _MAX_SAMPLE, block, np.float32(0)), chunk_count)
    return block, (peaks >= _CLIPPING_THRESHOLD).tolist()


class AudioPreprocessor:
    """Works on chunks of a fixed size, so the output does not depend on the block sizes."""

    def __init__(self, source_rate_hz: float, target_rate_hz: float) -> None:
        check_format(source_rate_hz)
        self.chunk_size = round(source_rate_hz / CHUNKS_PER_S)
        self.frame_count = 0  # of all input so far
        self.has_opposite_phase = False
        self._buffer = np.empty((0, 1), np.float32)  # [frames, channels], less than a chunk
        self._dc_blocker: DcBlocker | None = None
        self._mixer = ChannelMixer(round(_MIX_CROSSFADE_S * source_rate_hz))
        self._frames_per_model_sample = source_rate_hz / target_rate_hz
        self._model_sample_count = 0  # of all output so far
        self._resampler = None
        if source_rate_hz != target_rate_hz:
            self._resampler = soxr.ResampleStream(source_rate_hz, target_rate_hz, 1, dtype="float32")

    def process_block(self, block: np.ndarray, is_final: bool = False) -> PreprocessedAudio:
        """Processes the whole chunks and, if `is_final`, the remainder as one short chunk."""
        samples = self._join_buffer(convert_to_float(block))
        whole_frame_count = len(samples) // self.chunk_size * self.chunk_size
        self._buffer = samples[whole_frame_count:].copy()
        audio = _NO_AUDIO
        if whole_frame_count:
            audio = self._process_chunks(samples[:whole_frame_count], self.chunk_size)
        if is_final and len(self._buffer):
            tail = self._process_chunks(self._buffer, len(self._buffer))
            audio = _concatenate_audio(audio, tail) if whole_frame_count else tail
        if self._resampler is not None and (audio.powers or is_final):
            audio = audio._replace(model_samples=self._resampler.resample_chunk(audio.source_samples, last=is_final))
        self._model_sample_count += len(audio.model_samples)
        return audio

    def count_missing_frames(self, model_sample_count: int) -> int:
        """A lower bound on the input frames that complete a chunk and give `model_sample_count` more samples."""
        required_frame_count = (self._model_sample_count + model_sample_count - 1) * self._frames_per_model_sample
        chunk_count = max(math.ceil(required_frame_count / self.chunk_size), self.frame_count // self.chunk_size + 1)
        return chunk_count * self.chunk_size - self.frame_count

    def _join_buffer(self, block: np.ndarray) -> np.ndarray:
        if not len(block):
            return self._buffer
        channel_count = block.shape[1]
        if not self.frame_count:
            check_channels(channel_count)
        elif channel_count != self._buffer.shape[1]:
            raise UserError(f"the stream changed from {self._buffer.shape[1]} to {channel_count} channels")
        self.frame_count += len(block)
        return np.concatenate([self._buffer, block]) if len(self._buffer) else block

    def _process_chunks(self, block: np.ndarray, size: int) -> PreprocessedAudio:
        """Takes [frames, channels] in whole chunks of `size`. The result is not yet resampled."""
        block, clipped = _sanitize_samples(block, len(block) // size)
        channel_samples = np.array(block.T, order="C")  # a copy, modified in place below
        chunks = channel_samples.reshape(len(channel_samples), -1, size)  # [channels, chunks, size]
        if self._dc_blocker is None:
            self._dc_blocker = DcBlocker(chunks[:, 0])
        means, offset_changes = self._dc_blocker.subtract_offsets(chunks)

        # Statistics are taken before the smoothing, whose ramps would count as signal.
        variances = _compute_variances(chunks, means)
        powers = variances.max(axis=0).tolist()
        if min(powers) <= _MAX_DEAD_RANGE**2:
            for index in _find_dead_chunks(chunks):
                powers[index] = 0.0
        weights = compute_mix_weights(chunks, means, variances) if len(chunks) > 1 else None
        smooth_offset_changes(chunks, offset_changes)

        mono = channel_samples[0]
        if weights is not None:
            mono = self._mixer.mix_channels(chunks, weights).reshape(-1)
            # The correlation in a short final chunk is not significant.
            self.has_opposite_phase |= size == self.chunk_size and bool(weights.min() < 0)
        return PreprocessedAudio(channel_samples, mono, mono, powers, clipped)


def _concatenate_audio(first: PreprocessedAudio, second: PreprocessedAudio) -> PreprocessedAudio:
    channel_samples = np.concatenate([first.channel_samples, second.channel_samples], axis=1)
    mono = np.concatenate([first.source_samples, second.source_samples])
    powers = [*first.powers, *second.powers]
    clipped = [*first.clipped, *second.clipped]
    return PreprocessedAudio(channel_samples, mono, mono, powers, clipped)
