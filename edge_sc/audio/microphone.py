"""A microphone, read through a capture process. A card opens only once, so the sources on one device share it."""

import json
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edge_sc.audio.capture_process import BLOCK_HEADER, CaptureRequest, choose_channel_count
from edge_sc.audio.devices import Device, choose_device, require_portaudio
from edge_sc.audio.fan_out import FanOut, Subscription
from edge_sc.audio.messages import AudioBlock, MessageStream, Outage, SourceMessage
from edge_sc.audio.pipe import STALL_TIMEOUT_S, PipeReader
from edge_sc.errors import SourceError, UserError
from edge_sc.labels import GapCause

_OPEN_TIMEOUT_S = 30.0  # many capture processes may start at once on a small machine
_FIRST_BLOCK_TIMEOUT_S = 4.0
_PIPE_BYTES = 2**17  # holds a whole record of 48 kHz stereo, so that each process wakes once for it


@dataclass(frozen=True)
class _CapturedBlock(AudioBlock):
    capture_time_s: float = 0.0  # `time.monotonic` at the last frame


def update_latency(message: SourceMessage) -> SourceMessage:
    """Call it on each subscriber's thread, so that `latency_s` includes the time in that subscriber's queue."""
    if not isinstance(message, _CapturedBlock):
        return message
    latency_s = max(0.0, time.monotonic() - message.capture_time_s)
    return AudioBlock(message.samples, message.rate_hz, message.device, latency_s=latency_s)


def read_capture_records(reader: PipeReader, metadata: dict[str, Any]) -> MessageStream:
    """Yields the blocks of a capture process, and an outage wherever samples were lost between two of them."""
    shape = metadata["block_frames"], metadata["channel_count"]
    record_size = BLOCK_HEADER.size + shape[0] * shape[1] * np.dtype(np.float32).itemsize
    is_first_block = True
    while record := reader.read_exactly(record_size, _FIRST_BLOCK_TIMEOUT_S if is_first_block else STALL_TIMEOUT_S):
        capture_time_s, has_overflow = BLOCK_HEADER.unpack_from(record)
        if has_overflow and not is_first_block:
            yield Outage(GapCause.OVERLOAD, "the input buffer overflowed, so samples were lost; is the CPU overloaded?")
        samples = np.frombuffer(record, np.float32, offset=BLOCK_HEADER.size).reshape(shape)
        yield _CapturedBlock(samples, metadata["rate_hz"], metadata["identity"], capture_time_s=capture_time_s)
        is_first_block = False
    raise Outage(GapCause.STALLED, f"{metadata['name']!r} stopped sending audio; is it still plugged in?")


class _Capture:
    """A capture process. It ends with its stream, or when its last subscription is closed."""

    def __init__(self, request: CaptureRequest) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-m", "edge_sc.audio.capture_process", json.dumps(vars(request))],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # ALSA prints diagnostics for every device that it probes
            pipesize=_PIPE_BYTES,
            start_new_session=True,  # Ctrl-C goes to the parent only
        )
        assert self._process.stdout
        self._reader = PipeReader(self._process.stdout.fileno())
        try:
            self.metadata = self._read_metadata(has_connected=request.exact)
        except BaseException:
            self._stop_process()
            raise
        self.fan_out = FanOut(read_capture_records(self._reader, self.metadata), self._stop_process)

    def _stop_process(self) -> None:
        _open_captures.discard(self)
        with self._process:
            self._process.kill()
            self._reader.drain()

    def _read_metadata(self, has_connected: bool) -> dict[str, Any]:
        line = self._reader.read_line(_OPEN_TIMEOUT_S)
        if not line:
            raise Outage(GapCause.DEVICE_MISSING, "PortAudio failed or timed out while opening the microphone")
        metadata: dict[str, Any] = json.loads(line)
        if "error" not in metadata:
            return metadata
        if metadata["is_transient"] or has_connected:
            raise Outage(GapCause.DEVICE_MISSING, metadata["error"])
        raise SourceError(metadata["error"])

    def can_serve(self, request: CaptureRequest) -> bool:
        """Whether a capture for `request` would open the same device in a compatible format."""
        devices = [Device(**fields) for fields in self.metadata["devices"]]
        try:
            device = choose_device(devices, request.name, request.exact)
        except UserError:
            return False
        if device.identity != self.metadata["identity"]:
            return False
        if (request.rate_hz or device.rate_hz) != self.metadata["rate_hz"]:
            return False
        if request.channel and not request.channel_count:
            return min(request.channel, device.channels) <= self.metadata["channel_count"]
        return choose_channel_count(device, request) == self.metadata["channel_count"]


_open_captures: set[_Capture] = set()
# By requested name, so that a device which hangs while opening delays no other.
_open_locks: defaultdict[str | None, threading.Lock] = defaultdict(threading.Lock)


def _subscribe_to_capture(request: CaptureRequest) -> tuple[Subscription, dict[str, Any]]:
    """Starts a capture unless an open one can serve `request`. Also returns the capture's metadata."""
    with _open_locks[request.name]:
        for capture in _open_captures.copy():
            subscription = capture.fan_out.subscribe() if capture.can_serve(request) else None
            if subscription:
                return subscription, capture.metadata
        capture = _Capture(request)
        subscription = capture.fan_out.subscribe()
        assert subscription
        _open_captures.add(capture)
        return subscription, capture.metadata


class Microphone:
    """After the first connection only the device's full name matches, so that another device never replaces it."""

    def __init__(self, request: CaptureRequest) -> None:
        require_portaudio()
        self._request = request

    def connect(self) -> MessageStream:
        subscription, metadata = _subscribe_to_capture(self._request)
        with closing(subscription):
            name = self._request.name if self._request.name == metadata["identity"] else metadata["name"]
            self._request = replace(self._request, name=name, exact=True)
            while True:
                yield update_latency(subscription.read_message())
