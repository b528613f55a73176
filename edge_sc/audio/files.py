"""Reads audio files in blocks: with libsndfile where it is reliable, since it loads quickly, and otherwise FFmpeg."""

import itertools
import logging
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
import soundfile
import soxr

from edge_sc.audio.audiomoth_trigger import expand_skipped_periods, is_triggered_recording
from edge_sc.audio.file_blocks import BLOCK_SAMPLE_COUNT, FileGap, FileItem, SampleBlock
from edge_sc.audio.file_search import AUDIO_SUFFIXES, find_audio_files
from edge_sc.audio.joined_files import find_parts, is_mpeg_audio, is_single_intact_ogg_stream
from edge_sc.audio.wav_header import count_undeclared_bytes, is_wav_header
from edge_sc.dsp.limits import check_format
from edge_sc.dsp.preprocessor import AudioPreprocessor, convert_to_float
from edge_sc.errors import DamagedInputError, UserError
from edge_sc.labels import GapCause

if TYPE_CHECKING:
    from edge_sc.audio.ffmpeg_file import FfmpegDecoder

__all__ = [
    "AUDIO_SUFFIXES",
    "AudioFile",
    "find_audio_files",
    "group_items",
    "read_duration_s",
    "read_mono",
    "read_spans",
]

_HEADER_SIZE = 1024  # includes an AudioMoth's comment
_UNKNOWN_FRAME_COUNT = 2**60  # libsndfile reports an unknown length as a count above this
_ID3V1_SIZE = 128

logger = logging.getLogger(__name__)


class _SequentialSoundFile(soundfile.SoundFile):
    """soundfile seeks after every read of a seekable file, which fails at the end of an unfinished FLAC."""

    def seekable(self) -> bool:
        return False


def _skip_frames(items: Iterable[FileItem], frame_count: int) -> Iterator[FileItem]:
    for item in items:
        if isinstance(item, SampleBlock):
            yield SampleBlock(item.samples[frame_count:], item.rate_hz)
            frame_count = max(0, frame_count - len(item.samples))
        elif not frame_count:
            yield item


def _get_group_key(item: FileItem) -> str | tuple[int, int]:
    return item.cause if isinstance(item, FileGap) else (item.rate_hz, item.samples.shape[1])


def group_items(items: Iterable[FileItem]) -> Iterator[FileGap | tuple[int, Iterator[np.ndarray]]]:
    """Merges adjacent gaps, and yields the sample rate and the blocks of each contiguous span of one format."""
    for key, group in itertools.groupby(items, _get_group_key):
        if isinstance(key, str):
            yield FileGap(sum(gap.duration_s for gap in group), key)
        else:
            yield key[0], (block.samples for block in cast(Iterator[SampleBlock], group))


class AudioFile:
    """An open recording, which can be read once. Use it as a context manager.

    `rate_hz` and `channels` are those at the start of the file.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rate_hz = 0
        self.channels = 0
        self._sound_file: soundfile.SoundFile | None = None
        self._undeclared_byte_count = 0
        with ExitStack() as stack:
            try:
                self._file = stack.enter_context(path.open("rb", buffering=0))
                if not self._file.seekable():
                    raise DamagedInputError("a pipe cannot be read as a file; save it, or use `daemon --input -`")
                self._header = self._file.read(_HEADER_SIZE)
                self._open_decoder(stack)
                check_format(self.rate_hz, self.channels)
            except OSError as error:
                raise DamagedInputError(f"{path}: {error.strerror}") from error
            except UserError as error:
                raise DamagedInputError(f"{path}: {error}") from error
            self._stack = stack.pop_all()

    def __enter__(self) -> "AudioFile":
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _open_decoder(self, stack: ExitStack) -> None:
        if not self._header:
            raise DamagedInputError("the file is empty")
        self._undeclared_byte_count = count_undeclared_bytes(self._file)
        if self._is_libsndfile_reliable():
            self._file.seek(0)
            with suppress(soundfile.LibsndfileError):
                # libsndfile closes a descriptor that it fails to parse, so it gets a duplicate.
                self._sound_file = stack.enter_context(_SequentialSoundFile(os.dup(self._file.fileno())))
        if self._sound_file is None:
            self.rate_hz, self.channels = self._create_ffmpeg_decoder().probe_format()
        else:
            self.rate_hz = self._sound_file.samplerate
            self.channels = self._sound_file.channels

    def _is_libsndfile_reliable(self) -> bool:
        """libsndfile trusts length headers, estimates the length of an MP3, and skips damaged Ogg pages silently."""
        if is_wav_header(self._header):
            return self._undeclared_byte_count <= 0 and len(find_parts(self._file)) == 1
        if self._header.startswith(b"OggS"):
            return is_single_intact_ogg_stream(self._file)
        return not is_mpeg_audio(self._header) and self.path.suffix.lower() != ".mp3"

    def _create_ffmpeg_decoder(self) -> "FfmpegDecoder":
        from edge_sc.audio.ffmpeg_file import FfmpegDecoder

        return FfmpegDecoder(self.path, find_parts(self._file), ignore_length=self._undeclared_byte_count > 0)

    @property
    def _is_triggered(self) -> bool:
        return self.channels == 1 and is_triggered_recording(self.path.stem, self._header)

    @cached_property
    def duration_s(self) -> float:
        """The length of the time axis, gaps included. The file is decoded if it has no reliable length header."""
        if self._sound_file is not None and not self._is_triggered:
            has_length = 0 < self._sound_file.frames < _UNKNOWN_FRAME_COUNT
            if has_length and len(find_parts(self._file)) == 1:
                return self._sound_file.frames / self.rate_hz
        duration_s = 0.0
        with AudioFile(self.path) as file, suppress(DamagedInputError):
            for item in file._decode_items():
                duration_s += item.duration_s
        return duration_s

    def _decode_with_libsndfile(self, sound_file: soundfile.SoundFile) -> Iterator[FileItem]:
        """Continues with FFmpeg where libsndfile fails or stops before the end of the file."""
        # NumPy converts 16-bit samples several times as fast as libsndfile does.
        dtype = "int16" if sound_file.subtype == "PCM_16" else "float32"
        shape = (BLOCK_SAMPLE_COUNT // self.channels, self.channels)
        frame_count = 0
        with suppress(soundfile.LibsndfileError):
            while len(samples := sound_file.read(out=np.empty(shape, dtype))):
                frame_count += len(samples)
                yield SampleBlock(samples, self.rate_hz)
            unread_size = os.fstat(self._file.fileno()).st_size - self._file.tell()
            is_truncated = frame_count < sound_file.frames < _UNKNOWN_FRAME_COUNT
            if sound_file.format != "FLAC" or (unread_size <= _ID3V1_SIZE and not is_truncated):
                return
        yield from _skip_frames(self._create_ffmpeg_decoder().decode_items(self.rate_hz), frame_count)

    def _decode_items(self) -> Iterator[FileItem]:
        items: Iterator[FileItem]
        if self._sound_file is None:
            items = self._create_ffmpeg_decoder().decode_items()
        else:
            items = self._decode_with_libsndfile(self._sound_file)
        if self._is_triggered:
            items = expand_skipped_periods(items, self.rate_hz)
        return (item for item in items if item.duration_s)

    def read_items(self) -> Iterator[FileItem]:
        """Yields the file's blocks and gaps. For a damaged file, raises DamagedInputError after the last of them."""
        position_s = 0.0
        missing_s = 0.0
        first_missing_s = 0.0
        try:
            for item in self._decode_items():
                if isinstance(item, SampleBlock):
                    check_format(item.rate_hz, item.samples.shape[1])
                elif item.cause == GapCause.DAMAGED_FILE:
                    first_missing_s = first_missing_s or position_s
                    missing_s += item.duration_s
                position_s += item.duration_s
                yield item
        except UserError as error:
            raise DamagedInputError(f"{self.path}: damaged after {position_s:.1f} s: {error}") from error
        if missing_s:
            raise DamagedInputError(
                f"{self.path}: damaged: {missing_s:.2f} s of audio are missing, first at {first_missing_s:.1f} s"
            )
        if not position_s:
            raise DamagedInputError(f"{self.path}: the file contains no audio")
        if self._undeclared_byte_count:
            size = "small" if self._undeclared_byte_count > 0 else "large"
            logger.warning("%s: the header declares too %s a size; read all %.1f s", self.path, size, position_s)

    def read_blocks(self, fill_gaps: bool = True) -> Iterator[np.ndarray]:
        """Yields [frames, `channels`] blocks at `rate_hz`. With `fill_gaps`, gaps are zeros; otherwise omitted."""
        for group in group_items(self.read_items()):
            if not isinstance(group, FileGap):
                yield from self._convert_span(*group)
            elif fill_gaps:
                frame_count = round(group.duration_s * self.rate_hz)
                block_frame_count = BLOCK_SAMPLE_COUNT // self.channels
                for offset in range(0, frame_count, block_frame_count):
                    yield np.zeros((min(block_frame_count, frame_count - offset), self.channels), np.float32)

    def _convert_span(self, rate_hz: int, blocks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        blocks = map(self._convert_channels, blocks)
        if rate_hz == self.rate_hz:
            yield from blocks
            return
        resampler = soxr.ResampleStream(rate_hz, self.rate_hz, self.channels, dtype="float32")
        for block in blocks:
            yield resampler.resample_chunk(convert_to_float(block))
        yield resampler.resample_chunk(np.empty((0, self.channels), np.float32), last=True)

    def _convert_channels(self, block: np.ndarray) -> np.ndarray:
        if block.shape[1] == self.channels:
            return block
        mono = convert_to_float(block).mean(axis=1, keepdims=True)
        return np.repeat(mono, self.channels, axis=1)


def read_duration_s(path: Path) -> float:
    with AudioFile(path) as file:
        return file.duration_s


def _read_mono_blocks(path: Path, rate_hz: int, channel: int | None = None) -> Generator[np.ndarray, None, None]:
    with AudioFile(path) as file:
        preprocessor = AudioPreprocessor(file.rate_hz, rate_hz)
        for block in file.read_blocks():
            yield preprocessor.process_block(block[:, channel - 1] if channel else block).model_samples
    yield preprocessor.process_block(np.empty(0), is_final=True).model_samples


def read_mono(path: Path, rate_hz: int) -> np.ndarray:
    """Returns the whole file, preprocessed exactly as a stream is."""
    return np.concatenate(list(_read_mono_blocks(path, rate_hz)))


def read_spans(
    path: Path, rate_hz: int, spans_s: Iterable[tuple[float, float]], channel: int | None = None
) -> Iterator[np.ndarray]:
    """Like `read_mono`, but yields only the (start, end) spans, which must be sorted by start."""
    buffer = np.empty(0, np.float32)
    buffer_offset = 0
    with closing(_read_mono_blocks(path, rate_hz, channel)) as blocks:
        for start_s, end_s in spans_s:
            start = round(start_s * rate_hz)
            end = round(end_s * rate_hz)
            while True:
                consumed_count = min(start - buffer_offset, len(buffer))
                buffer = buffer[consumed_count:]
                buffer_offset += consumed_count
                block = next(blocks, None) if buffer_offset + len(buffer) < end else None
                if block is None:
                    break
                buffer = np.concatenate([buffer, block])
            yield buffer[: end - start]
