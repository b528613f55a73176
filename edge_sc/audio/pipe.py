"""Reading a pipe with a timeout, and raw PCM from standard input."""

import os
import queue
import threading
from dataclasses import dataclass

from edge_sc.audio.messages import AudioBlock, MessageStream, Outage
from edge_sc.audio.pcm import PcmDecoder
from edge_sc.errors import SourceError
from edge_sc.labels import GapCause

STALL_TIMEOUT_S = 2.0
_POLL_INTERVAL_S = 0.25
_MAX_CHUNK_BYTES = 2**20
_SIGNATURE_BYTES = 12


@dataclass(frozen=True)
class PipeFormat:
    rate_hz: int = 16_000
    channels: int = 1
    sample_format: str = "s16"


class PipeReader:
    """Reads on a thread, because not every operating system can wait on a pipe with a timeout."""

    def __init__(self, descriptor: int) -> None:
        self._chunks: queue.Queue[bytes | OSError] = queue.Queue(maxsize=4)
        self._buffer = b""  # what `read_line` and `read_exactly` have read ahead
        self._thread = threading.Thread(target=self._fill_queue, args=[descriptor], name="pipe", daemon=True)
        self._thread.start()

    def _fill_queue(self, descriptor: int) -> None:
        try:
            while chunk := os.read(descriptor, _MAX_CHUNK_BYTES):
                self._chunks.put(chunk)
            self._chunks.put(b"")
        except OSError as error:
            self._chunks.put(error)

    def read_chunk(self, timeout_s: float) -> bytes | None:
        """Empty at the end of the pipe, and None after a timeout."""
        try:
            chunk = self._chunks.get(timeout=timeout_s)
        except queue.Empty:
            return None
        if isinstance(chunk, OSError):
            raise SourceError(f"cannot read the pipe: {chunk.strerror}")
        return chunk

    def _extend_buffer(self, timeout_s: float) -> bool:
        chunk = self.read_chunk(timeout_s)
        self._buffer += chunk or b""
        return bool(chunk)

    def read_exactly(self, byte_count: int, timeout_s: float) -> bytes | None:
        """None at the end of the pipe, or after `timeout_s` without data."""
        while len(self._buffer) < byte_count:
            if not self._extend_buffer(timeout_s):
                return None
        data = self._buffer[:byte_count]
        self._buffer = self._buffer[byte_count:]
        return data

    def read_line(self, timeout_s: float) -> bytes | None:
        """None at the end of the pipe, or after `timeout_s` without data."""
        while b"\n" not in self._buffer:
            if not self._extend_buffer(timeout_s):
                return None
        return self.read_exactly(self._buffer.index(b"\n") + 1, timeout_s)

    def drain(self) -> None:
        """Discards data until the thread exits. The write end must be closed."""
        while self._thread.is_alive():
            self.read_chunk(0.001)


def _has_container_signature(prefix: bytes) -> bool:
    return prefix.startswith((b"fLaC", b"OggS")) or prefix[8:] == b"WAVE"


def read_standard_input(pipe_format: PipeFormat, is_live: bool) -> MessageStream:
    reader = PipeReader(0)
    decoder = PcmDecoder(pipe_format.sample_format, pipe_format.channels)
    prefix = b""
    idle_s = 0.0
    while (chunk := reader.read_chunk(_POLL_INTERVAL_S)) != b"":
        if chunk is None:
            idle_s += _POLL_INTERVAL_S
            has_stalled = is_live and idle_s == STALL_TIMEOUT_S
            yield Outage(GapCause.STALLED, "no audio is coming through the pipe") if has_stalled else None
            continue
        idle_s = 0.0
        prefix += chunk[: _SIGNATURE_BYTES - len(prefix)]
        if _has_container_signature(prefix):
            raise SourceError("standard input is an audio file, not raw PCM; give its path, or use `arecord -t raw`")
        yield AudioBlock(decoder.decode(chunk), pipe_format.rate_hz)
