"""Decoding raw little-endian PCM from chunks that may end inside a frame."""

import numpy as np

SAMPLE_BYTES = {"s16": 2, "s24": 3, "s32": 4, "f32": 4}
_DTYPES = {"s16": "<i2", "s24": "<i4", "s32": "<i4", "f32": "<f4"}


class PcmDecoder:
    def __init__(self, sample_format: str, channel_count: int) -> None:
        self._sample_format = sample_format
        self._channel_count = channel_count
        self._frame_bytes = SAMPLE_BYTES[sample_format] * channel_count
        self._buffer = b""

    def decode(self, chunk: bytes) -> np.ndarray:
        """Returns [frames, channels]. The bytes of an incomplete frame are buffered for the next call."""
        data = self._buffer + chunk
        byte_count = len(data) - len(data) % self._frame_bytes
        self._buffer = data[byte_count:]
        octets = np.frombuffer(data, np.uint8, byte_count)
        if self._sample_format == "s24":  # a zero low byte makes it s32
            octets = np.pad(octets.reshape(-1, 3), ((0, 0), (1, 0))).reshape(-1)
        return octets.view(_DTYPES[self._sample_format]).reshape(-1, self._channel_count)
