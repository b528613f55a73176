"""Decodes the audio track of any file that FFmpeg supports. Import this module lazily: PyAV is slow to load."""

import itertools
import logging
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import cast

import av
import numpy as np
from av.container import InputContainer

from edge_sc.audio.file_blocks import BLOCK_SAMPLE_COUNT, FileGap, FileItem, SampleBlock
from edge_sc.errors import DamagedInputError
from edge_sc.labels import GapCause

_MAX_JITTER_S = 0.1  # a larger step of the timestamps means that audio is missing
_MAX_GAP_S = 3600.0  # a larger step is a new time base, as in concatenated transport streams
_MAX_SHORTFALL_S = 1.0  # between the declared and the decoded duration
_MAX_MPEG_FRAME_SIZE = 4096  # FFmpeg's MP3 parser puts unparsable bytes into the next packet
_MIN_FORMAT_FRAME_COUNT = 4  # fewer frames in a new format are an artefact of a join, and are converted
_FORMATS_WITHOUT_TIMESTAMPS = frozenset({"mp3", "aac", "ac3", "eac3"})
_FORMATS_WITH_EXACT_DURATION = frozenset({"mov", "matroska", "flac", "wv"})
_TAG_SIGNATURES = (b"ID3", b"TAG", b"LYRICS")

logger = logging.getLogger(__name__)


def _open_container(path: Path, byte_range: range | None = None, ignore_length: bool = False) -> InputContainer:
    """Uses FFmpeg's own I/O: a Python read callback would turn Ctrl-C into a normal end of file."""
    url = f"file:{path.absolute()}"
    if byte_range is not None:
        url = f"subfile,,start,{byte_range.start},end,{byte_range.stop},,:{url}"
    options = {"protocol_whitelist": "file,subfile"}  # a playlist must not open network connections
    if ignore_length:
        options["ignore_length"] = "1"
    return av.open(url, container_options=options)


def _get_audio_streams(container: InputContainer) -> list[av.AudioStream]:
    return [stream for stream in container.streams.audio if stream.codec_context]


def count_audio_tracks(path: Path) -> int | None:
    """Returns None if FFmpeg does not recognise the file."""
    try:
        with _open_container(path) as container:
            return sum(stream.sample_rate > 0 for stream in _get_audio_streams(container))
    except av.FFmpegError:
        return None


def _get_declared_duration_s(container: InputContainer, stream: av.AudioStream) -> float:
    """Returns 0 if the container declares no duration for `stream`, or only estimates it."""
    if container.format.name.partition(",")[0] not in _FORMATS_WITH_EXACT_DURATION:
        return 0.0
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    if len(container.streams) > 1:
        return 0.0
    return ((container.duration or 0) - max(0, container.start_time or 0)) / av.time_base


def _estimate_lost_duration_s(packet: av.Packet, byte_rate: float) -> float:
    """Estimates the duration of undecodable bytes from their size. Tags between the frames are not audio."""
    data = bytes(packet)
    if any(signature in data for signature in _TAG_SIGNATURES):
        return 0.0
    return len(data) / byte_rate


def _decode_frames(container: InputContainer) -> Iterator[av.AudioFrame | FileGap]:
    """Continues after corrupt packets, and yields a gap for the time that they covered."""
    stream = _get_audio_streams(container)[0]
    has_timestamps = container.format.name not in _FORMATS_WITHOUT_TIMESTAMPS
    expected_time_s = None
    position_s = 0.0
    byte_count = 0
    lost_s = 0.0
    for packet in container.demux(stream):
        try:
            frames = packet.decode()
            is_corrupt = container.format.name == "mp3" and packet.size > _MAX_MPEG_FRAME_SIZE
        except av.FFmpegError:
            frames = []
            is_corrupt = True
        if is_corrupt and position_s and byte_count:
            lost_s += _estimate_lost_duration_s(packet, byte_count / position_s)
        byte_count += packet.size
        for frame in frames:
            assert isinstance(frame, av.AudioFrame)
            frame_duration_s = frame.samples / frame.sample_rate
            if has_timestamps and frame.time is not None:
                step_s = 0.0 if expected_time_s is None else frame.time - expected_time_s
                is_gap = (0 if lost_s else _MAX_JITTER_S) < step_s < _MAX_GAP_S
                lost_s = step_s if is_gap else 0.0
                expected_time_s = frame.time + frame_duration_s
            if lost_s:
                yield FileGap(lost_s, GapCause.DAMAGED_FILE)
            yield frame
            position_s += lost_s + frame_duration_s
            lost_s = 0.0
    if _get_declared_duration_s(container, stream) - position_s > _MAX_SHORTFALL_S:
        raise DamagedInputError("the file is shorter than its header declares")
    if lost_s > _MAX_SHORTFALL_S:
        raise DamagedInputError("the rest of the file cannot be decoded")


def _get_frame_format(item: av.AudioFrame | FileGap) -> tuple[int, str, str] | None:
    return None if isinstance(item, FileGap) else (item.sample_rate, item.layout.name, item.format.name)


def _convert_frames(frames: Iterable[av.AudioFrame], rate_hz: int, layout: str) -> Iterator[SampleBlock]:
    """Joins frames of one format into float32 blocks."""
    resampler = av.AudioResampler("flt", layout, rate_hz)
    fifo = av.AudioFifo()
    for frame in itertools.chain(frames, [None]):
        if frame is not None:
            frame.pts = None
        for converted in resampler.resample(frame):
            converted.pts = None
            fifo.write(converted)
        is_due = frame is None or fifo.samples * frame.layout.nb_channels >= BLOCK_SAMPLE_COUNT
        block = fifo.read() if is_due and fifo.samples else None
        if block is not None:
            samples: np.ndarray = block.to_ndarray().reshape(block.samples, -1)
            yield SampleBlock(samples, block.sample_rate)


class FfmpegDecoder:
    """Decodes the first audio track of each of `parts`, the byte ranges of concatenated files."""

    def __init__(self, path: Path, parts: Sequence[range], ignore_length: bool = False) -> None:
        """With `ignore_length`, a WAV file is read to its end whatever data size its header declares."""
        self._path = path
        self._parts: Sequence[range | None] = parts if len(parts) > 1 else [None]
        self._ignore_length = ignore_length
        self._errors: list[str] = []

    def probe_format(self) -> tuple[int, int]:
        """Returns the sample rate and channel count at the start of the file."""
        try:
            with _open_container(self._path, self._parts[0], self._ignore_length) as container:
                streams = _get_audio_streams(container)
                if not streams:
                    raise DamagedInputError("not readable as audio: the file has no audio track")
                if len(streams) > 1:
                    logger.warning("%s has %d audio tracks; reading only the first", self._path, len(streams))
                for item in _decode_frames(container):
                    if not isinstance(item, FileGap):
                        return item.sample_rate, item.layout.nb_channels
        except av.FFmpegError as error:
            raise DamagedInputError(f"not readable as audio: {error.strerror}") from error
        raise DamagedInputError("not readable as audio: the file contains no audio frames")

    def _decode_parts(self) -> Iterator[av.AudioFrame | FileGap]:
        for part in self._parts:
            try:
                with _open_container(self._path, part, self._ignore_length) as container:
                    if not _get_audio_streams(container):
                        raise DamagedInputError("a part has no audio track")
                    yield from _decode_frames(container)
            except av.FFmpegError as error:
                self._errors.append(str(error.strerror))
            except DamagedInputError as error:
                self._errors.append(str(error))

    def decode_items(self, rate_hz: int | None = None) -> Generator[FileItem, None, None]:
        """Yields everything that is decodable, at `rate_hz` if given; then raises DamagedInputError for the rest."""
        self._errors.clear()
        output_format = None
        for frame_format, group in itertools.groupby(self._decode_parts(), _get_frame_format):
            if frame_format is None:
                yield from cast(Iterator[FileGap], group)
                continue
            frames = cast(Iterator[av.AudioFrame], group)
            first_frames = list(itertools.islice(frames, _MIN_FORMAT_FRAME_COUNT))
            if output_format is None or len(first_frames) == _MIN_FORMAT_FRAME_COUNT:
                output_format = frame_format
            output_rate_hz, layout, _ = output_format
            yield from _convert_frames(itertools.chain(first_frames, frames), rate_hz or output_rate_hz, layout)
        if self._errors:
            raise DamagedInputError(self._errors[0])
