"""Restores the time axis of an AudioMoth triggered recording (T.WAV).

The firmware replaces each untriggered period with a 512-byte marker: 32 samples of +1 or -1 (the period's length in
units of 256 samples, least significant bit first), then 224 zeros. It writes an untriggered first or last buffer as
plain zeros.
"""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from edge_sc.audio.file_blocks import FileGap, FileItem, SampleBlock
from edge_sc.labels import GapCause

_MARKER_SAMPLE_COUNT = 256
_BIT_COUNT = 32
_MIN_ZERO_COUNT = _MARKER_SAMPLE_COUNT - _BIT_COUNT
_TRIGGERED_STEM = re.compile(r"(?<!\d)\d{6}T(?![A-Za-z0-9])")
_TRIGGERED_COMMENT = re.compile(rb"Recorded at .*(?:Amplitude threshold|Frequency trigger)")


def is_triggered_recording(stem: str, header: bytes) -> bool:
    return bool(_TRIGGERED_STEM.search(stem) or _TRIGGERED_COMMENT.search(header))


def _find_zero_runs(samples: np.ndarray, continues_gap: bool) -> list[list[int]]:
    """Returns [start, end) of each run of zeros that is long enough for a marker, or that continues a gap."""
    runs = np.flatnonzero(np.diff(samples == 0, prepend=False, append=False)).reshape(-1, 2)
    is_selected = runs[:, 1] - runs[:, 0] >= _MIN_ZERO_COUNT
    if continues_gap:
        is_selected |= runs[:, 0] == 0
    return runs[is_selected].tolist()


def _decode_marker(bits: np.ndarray) -> int | None:
    """Returns the number of samples that the marker replaces, or None if `bits` is ordinary audio."""
    if len(bits) < _BIT_COUNT or not np.all(np.abs(bits) == 1):
        return None
    unit_count = int.from_bytes(np.packbits(bits == 1, bitorder="little").tobytes(), "little")
    return unit_count * _MARKER_SAMPLE_COUNT if unit_count else None


def expand_skipped_periods(items: Iterable[FileItem], rate_hz: int) -> Iterator[FileItem]:
    """Replaces the markers in mono 16-bit audio with gaps."""
    pending = np.empty(0, np.int16)  # may hold the first part of a marker
    continues_gap = False
    for item in items:
        if isinstance(item, FileGap):
            yield SampleBlock(pending[:, None], rate_hz)
            yield item
            pending = pending[:0]
            continue
        samples = item.samples[:, 0]
        if samples.dtype != np.int16:
            samples = (samples * 2**15).astype(np.int16)
        samples = np.concatenate([pending, samples])
        offset = 0
        for start, end in _find_zero_runs(samples, continues_gap):
            audio_end = start
            skipped_count = end - start
            marker_count = _decode_marker(samples[offset:start][-_BIT_COUNT:])
            if marker_count is not None:
                audio_end -= _BIT_COUNT
                skipped_count += marker_count - _MIN_ZERO_COUNT
            yield SampleBlock(samples[offset:audio_end, None], rate_hz)
            yield FileGap(skipped_count / rate_hz, GapCause.NOT_TRIGGERED)
            offset = end
        continues_gap = offset == len(samples)
        pending_start = max(offset, len(samples) - _MARKER_SAMPLE_COUNT)
        yield SampleBlock(samples[offset:pending_start, None], rate_hz)
        pending = samples[pending_start:]
    yield SampleBlock(pending[:, None], rate_hz)
