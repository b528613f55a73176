"""The training audio, decoded once into one float16 array, and random crops of it."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from edge_sc.evaluation.clip import Clip, read_mono_clips
from edge_sc.formats.atomic_write import write_directory_atomically
from edge_sc.training.random_tensors import sample_flags, sample_uniform

_BLOCK_SIZE = 256  # samples in one value of the envelope; each clip is padded to whole blocks
_ENVELOPE_FLOOR = 1e-4  # relative to the clip's peak, so that a silent clip can be cropped too
_OVERHANG_PROBABILITY = 0.3
_MAX_OVERHANG = 0.6  # fraction of the clip or the crop, whichever is shorter


def compute_corpus_fingerprint(clips: Sequence[Clip], rate_hz: int) -> str:
    files = [(clip.path.resolve(), clip.path.stat()) for clip in clips]
    versions = [(str(path), status.st_size, status.st_mtime_ns) for path, status in files]
    excerpts = [(clip.start_s, clip.end_s) for clip in clips]
    return hashlib.sha256(repr((versions, excerpts, rate_hz)).encode()).hexdigest()[:16]


def _write_corpus(clips: Sequence[Clip], rate_hz: int, directory: Path) -> None:
    starts = np.zeros(len(clips), np.int64)
    lengths = np.zeros(len(clips), np.int64)
    peaks = np.zeros(len(clips), np.float32)
    envelopes = []
    offset = 0
    with (directory / "samples.float16").open("wb") as file:
        for index, samples in read_mono_clips(clips, rate_hz):
            starts[index] = offset
            lengths[index] = len(samples)
            peaks[index] = max(np.abs(samples).max(), 1e-9)
            padded = np.pad(samples / peaks[index], (0, -len(samples) % _BLOCK_SIZE))
            envelopes.append(padded.reshape(-1, _BLOCK_SIZE).std(axis=1) + _ENVELOPE_FLOOR)
            file.write(padded.astype(np.float16).tobytes())
            offset += len(padded)
    np.savez(directory / "index.npz", starts=starts, lengths=lengths, peaks=peaks, envelope=np.concatenate(envelopes))


class Corpus:
    """Every clip end to end, each scaled to a peak of 1. On the CPU the samples stay memory-mapped."""

    def __init__(self, clips: Sequence[Clip], rate_hz: int, cache_directory: Path, device: torch.device) -> None:
        directory = cache_directory / f"corpus-{compute_corpus_fingerprint(clips, rate_hz)}"
        if not directory.exists():
            with write_directory_atomically(directory) as temporary_directory:
                _write_corpus(clips, rate_hz, temporary_directory)
        self.clips = clips
        self.rate_hz = rate_hz
        self.device = device
        self._samples = torch.from_numpy(np.memmap(directory / "samples.float16", np.float16, "c")).to(device)
        with np.load(directory / "index.npz") as index:
            self._starts = torch.from_numpy(index["starts"]).to(device)
            self.lengths = torch.from_numpy(index["lengths"]).to(device)
            self.peaks = torch.from_numpy(index["peaks"]).to(device)
            cumulative_envelope = np.concatenate([[0], np.cumsum(index["envelope"], dtype=np.float64)])
        self._cumulative_envelope = torch.from_numpy(cumulative_envelope).to(device)

    def _sample_anchors(self, indices: Tensor) -> Tensor:
        """[count, 1]: a sample offset in each clip, with a probability proportional to the amplitude there."""
        starts = self._starts[indices, None]
        end_blocks = (starts + self.lengths[indices, None] - 1) // _BLOCK_SIZE + 1
        low = self._cumulative_envelope[starts // _BLOCK_SIZE]
        high = self._cumulative_envelope[end_blocks]
        values = torch.lerp(low, high, torch.rand_like(low))
        return (torch.searchsorted(self._cumulative_envelope, values) - 1) * _BLOCK_SIZE - starts

    def sample_crops(self, indices: Tensor, size: int, lead_size: int = 0) -> tuple[Tensor, Tensor]:
        """Crops that contain sound, [count, lead_size + size], and each clip's start and end as fractions of `size`.

        Some overhang an end of the clip, as the first and last windows of a stream do.
        """
        count = len(indices)
        lengths = self.lengths[indices, None]
        offsets = self._sample_anchors(indices) - sample_uniform((0.05, 0.95), count, self.device) * size
        has_overhang = sample_flags(_OVERHANG_PROBABILITY, count, self.device)
        overhang = has_overhang * _MAX_OVERHANG * lengths.clamp(max=size)
        slack = lengths - size
        low = slack.clamp(max=0) - overhang
        high = slack.clamp(min=0) + overhang
        uniform_offsets = torch.lerp(low, high, torch.rand_like(low))
        offsets = torch.where((offsets < low) | (offsets > high), uniform_offsets, offsets).long()

        positions = torch.arange(-lead_size, size, device=self.device) + offsets
        is_inside = (positions >= 0) & (positions < lengths)
        positions = positions.add_(self._starts[indices, None]).clamp_(0, len(self._samples) - 1)
        crops = self._samples.take(positions).float().mul_(is_inside)
        return crops, torch.cat([-offsets, lengths - offsets], dim=1) / size
