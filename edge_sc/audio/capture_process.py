"""Captures one microphone in a child process.

PortAudio lists devices once, must close every stream to list them again, and can hang or abort when a device is
unplugged. Process isolation keeps all of that away from the daemon and its other sources.

    python -m edge_sc.audio.capture_process '{"name": "USB Mic", "channel": 1}'

Standard output has one line of JSON metadata, then records of equal size: a `BLOCK_HEADER` and float32 samples.
"""

import json
import os
import queue
import struct
import sys
import time
from dataclasses import dataclass
from typing import Any

from edge_sc.audio.devices import (
    Device,
    DeviceUnavailableError,
    choose_device,
    import_sounddevice,
    is_hardware_name,
    list_input_devices,
)
from edge_sc.errors import UserError

# The capture time of the last frame (`time.monotonic`, which is system-wide), and whether samples were lost
# before the first frame. The padding keeps the samples aligned.
BLOCK_HEADER = struct.Struct("<d?7x")

_BLOCKS_PER_S = 4
_QUEUE_BLOCKS = 10 * _BLOCKS_PER_S
_DEVICE_BUFFER_S = 0.5
_IDLE_TIMEOUT_S = 10  # ends an orphaned process whose device has stalled
_MAX_HARDWARE_CHANNELS = 16  # sound servers report 32 or more, and would pad the stream with copies


@dataclass(frozen=True)
class CaptureRequest:
    name: str | None = None  # None: the default device
    exact: bool = False  # whether a partial name is rejected
    channel: int | None = None  # the one that will be used, counted from 1; None: all
    rate_hz: int | None = None  # None: the device's own
    channel_count: int | None = None  # None: the device's own


def choose_channel_count(device: Device, request: CaptureRequest, is_hardware: bool = False) -> int:
    if request.channel_count:
        return request.channel_count
    # A card opens only once, so its capture includes the channels that other sources may select.
    if device.channels <= _MAX_HARDWARE_CHANNELS or (is_hardware and request.channel):
        return device.channels
    return min(device.channels, max(2, request.channel or 0))


class CaptureQueue:
    """Carries records from PortAudio's callback, which must not block, to the main thread."""

    def __init__(self, max_blocks: int = _QUEUE_BLOCKS) -> None:
        self.records: queue.Queue[bytes] = queue.Queue(max_blocks)
        self._has_dropped_block = False

    def handle_block(self, samples: Any, _frame_count: int, _times: Any, status: Any) -> None:
        has_overflow = status.input_overflow or self._has_dropped_block
        try:
            self.records.put_nowait(BLOCK_HEADER.pack(time.monotonic(), has_overflow) + bytes(samples))
            self._has_dropped_block = False
        except queue.Full:
            self._has_dropped_block = True


def _write_bytes(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def _write_metadata(**metadata: object) -> None:
    _write_bytes(json.dumps(metadata).encode() + b"\n")


def capture_device(request: CaptureRequest) -> None:
    sounddevice = import_sounddevice()
    devices = list_input_devices()
    device = choose_device(devices, request.name, request.exact)
    is_hardware = is_hardware_name(sounddevice.query_devices(device.index)["name"])
    channel_count = choose_channel_count(device, request, is_hardware)
    rate_hz = request.rate_hz or device.rate_hz
    block_frames = rate_hz // _BLOCKS_PER_S
    capture_queue = CaptureQueue()
    try:
        stream = sounddevice.RawInputStream(
            samplerate=rate_hz,
            blocksize=block_frames,
            device=device.index,
            channels=channel_count,
            dtype="float32",
            latency=_DEVICE_BUFFER_S,
            callback=capture_queue.handle_block,
        )
        stream.start()
    except sounddevice.PortAudioError as error:
        has_format = request.rate_hz or request.channel_count
        hint = "check `rate` and `channels`" if has_format else "is another program using it?"
        message = f"cannot open {device.name!r} at {rate_hz} Hz with {channel_count} channels: {error.args[0]}; {hint}"
        raise DeviceUnavailableError(message) from error
    _write_metadata(
        name=device.name,
        identity=device.identity,
        rate_hz=rate_hz,
        channel_count=channel_count,
        block_frames=block_frames,
        devices=list(map(vars, devices)),
    )
    while True:
        _write_bytes(capture_queue.records.get(timeout=_IDLE_TIMEOUT_S))


if __name__ == "__main__":
    try:
        capture_device(CaptureRequest(**json.loads(sys.argv[1])))
    except UserError as error:
        _write_metadata(error=str(error), is_transient=isinstance(error, DeviceUnavailableError))
    finally:
        os._exit(1)  # closing an unplugged device can hang
