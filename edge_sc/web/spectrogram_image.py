"""Renders a spectrogram as an indexed-colour PNG."""

import struct
import zlib

import numpy as np

from edge_sc.dsp.spectrogram import CEILING_DB, FLOOR_DB, FRAMES_PER_S, Resolution, Spectrogram

_BAND_COUNT = 128
_MAX_COLUMN_COUNT = 640
_MIN_RANGE_DB = 30.0  # so that plain noise stays dark
_MAX_RANGE_DB = 60.0
_WHITENING = 0.5  # the fraction of each band's noise floor, in decibels, that is subtracted
_COLOUR_STOPS = np.array([(12, 12, 28), (62, 22, 104), (150, 42, 110), (228, 88, 72), (252, 176, 74), (255, 250, 205)])


def _encode_chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def _encode_png(pixels: np.ndarray) -> bytes:
    """`pixels` is uint8 [rows, columns]."""
    positions = np.linspace(0, 255, len(_COLOUR_STOPS))
    palette = np.stack([np.interp(np.arange(256), positions, channel) for channel in _COLOUR_STOPS.T], axis=1)
    height, width = pixels.shape
    scanlines = np.pad(pixels, ((0, 0), (1, 0)))  # each starts with filter type 0
    chunks = [
        _encode_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 3, 0, 0, 0)),
        _encode_chunk(b"PLTE", palette.astype(np.uint8).tobytes()),
        _encode_chunk(b"IDAT", zlib.compress(scanlines.tobytes(), 1)),
        _encode_chunk(b"IEND", b""),
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def render_spectrogram(samples: np.ndarray, rate_hz: int) -> tuple[bytes, float]:
    """Returns the PNG, with mel bands from 0 Hz at the bottom, and the frequency at its top."""
    frames_per_column = int(np.ceil(len(samples) / rate_hz * FRAMES_PER_S / _MAX_COLUMN_COUNT))
    spectrogram = Spectrogram(rate_hz, Resolution(_BAND_COUNT, frames_per_column))
    samples = np.pad(samples, (0, max(0, rate_hz // 4 - len(samples))))
    _, cells = spectrogram.process_block(samples, is_final=True)
    codes_per_db = 254 / (CEILING_DB - FLOOR_DB)
    cells = cells - _WHITENING * np.percentile(cells, 20, axis=0)  # reduces the background's spectral tilt
    low_code, high_code = np.percentile(cells, [25, 99.9])
    low_code = max(low_code, high_code - _MAX_RANGE_DB * codes_per_db)
    code_range = max(high_code - low_code, _MIN_RANGE_DB * codes_per_db)
    pixels = np.clip((cells.T[::-1] - low_code) / code_range, 0, 1) * 255
    return _encode_png(pixels.astype(np.uint8)), spectrogram.rate_hz / 2
