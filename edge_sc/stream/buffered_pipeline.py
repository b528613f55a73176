"""Buffers short blocks until they can complete a hop, so that their cost is a copy and no result is delayed."""

from collections.abc import Iterator

import numpy as np

from edge_sc.dsp.preprocessor import split_block
from edge_sc.stream.pipeline import Pipeline
from edge_sc.stream.result import StreamResult

_MAX_JOINED_SAMPLES = 2**17  # a larger block costs more to copy than to process separately


class BufferedPipeline:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._parts: list[bytes] = []  # copies, since the caller may reuse its array
        # The pipeline has accepted a block of this format, so buffering another one defers no error.
        self._dtype = np.dtype(np.float32)
        self._frame_shape: tuple[int, ...] = ()
        self._missing_frame_count = 0

    def try_buffer_block(self, block: np.ndarray) -> bool:
        """Returns False if the block must be passed to `process_block`."""
        if not self._has_same_format(block) or len(block) >= self._missing_frame_count:
            return False
        if len(block):
            self._parts.append(block.tobytes())
            self._missing_frame_count -= len(block)
        return True

    def process_block(self, block: np.ndarray) -> Iterator[StreamResult]:
        """Processes the buffered blocks, then `block`."""
        self._missing_frame_count = 0
        block = np.asarray(block)
        if self._parts and self._has_same_format(block) and block.size <= _MAX_JOINED_SAMPLES:
            self._parts.append(block.tobytes())
            block = self._take_buffered_samples()
        elif self._parts:
            self._pipeline.process_block(self._take_buffered_samples())  # completes no hop
        for part in split_block(block):
            yield self._pipeline.process_block(part)
        if len(block):
            self._dtype = block.dtype
            self._frame_shape = block.shape[1:]
            self._missing_frame_count = self._pipeline.count_missing_frames()

    def close(self) -> StreamResult:
        self._missing_frame_count = 0
        if self._parts:
            self._pipeline.process_block(self._take_buffered_samples())  # completes no hop
        return self._pipeline.close()

    def _has_same_format(self, block: np.ndarray) -> bool:
        if not isinstance(block, np.ndarray) or not block.ndim:
            return False
        return block.dtype == self._dtype and block.shape[1:] == self._frame_shape

    def _take_buffered_samples(self) -> np.ndarray:
        data = b"".join(self._parts)
        self._parts = []
        return np.frombuffer(data, self._dtype).reshape(-1, *self._frame_shape)
