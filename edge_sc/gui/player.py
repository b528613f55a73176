"""Audio playback."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

import soxr

from edge_sc.audio.devices import import_sounddevice
from edge_sc.audio.files import read_mono
from edge_sc.daemon.outputs.view_messages import TimedAudio
from edge_sc.errors import UserError
from edge_sc.gui.tasks import TaskRunner

_TASK_KEY = "playback"
_BLOCKS_PER_S = 10
_CLIP_START_S = -1e6
_CLIP_RATE_HZ = 48_000


def read_clip(path: Path) -> TimedAudio:
    """Its start time is outside every time axis, so no playhead is visible."""
    return TimedAudio(_CLIP_START_S, _CLIP_RATE_HZ, read_mono(path, _CLIP_RATE_HZ))


class Player:
    def __init__(self, tasks: TaskRunner) -> None:
        self._tasks = tasks
        self._stop_event = threading.Event()
        self._clock_offset_s: float | None = None  # from the monotonic clock to the audio's time

    @property
    def is_playing(self) -> bool:
        return self._tasks.is_running(_TASK_KEY)

    @property
    def position_s(self) -> float | None:
        if not self.is_playing or self._clock_offset_s is None:
            return None
        return time.monotonic() + self._clock_offset_s

    def stop(self) -> None:
        self._stop_event.set()
        self._tasks.cancel_task(_TASK_KEY)

    def play_audio(self, read_audio: Callable[[], TimedAudio]) -> None:
        self.stop()
        stop_event = threading.Event()
        self._stop_event = stop_event
        self._clock_offset_s = None
        self._tasks.start_task(_TASK_KEY, lambda: self._write_to_device(read_audio(), stop_event))

    def _write_to_device(self, audio: TimedAudio, stop_event: threading.Event) -> None:
        if not len(audio.samples):
            raise UserError("the selection has no audio")
        sounddevice = import_sounddevice()
        try:
            with sounddevice.OutputStream(channels=1, dtype="float32") as stream:
                samples = soxr.resample(audio.samples, audio.rate_hz, stream.samplerate)
                block_size = int(stream.samplerate) // _BLOCKS_PER_S
                self._clock_offset_s = audio.start_s - time.monotonic() - stream.latency
                for start in range(0, len(samples), block_size):
                    if stop_event.is_set():
                        break
                    stream.write(samples[start : start + block_size])
        except sounddevice.PortAudioError as error:
            raise UserError(f"cannot play: {error.args[0]}; check that there is an output device") from error
