"""Finds the parts of a file that was made by concatenation. Decoders stop silently at the end of the first part."""

import mmap
import re
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from edge_sc.audio.wav_header import is_wav_header

_FLAC_STREAM_INFO = re.compile(rb"fLaC[\x00\x80]\x00\x00\x22")
_ID3_TAG = re.compile(rb"ID3[\x02-\x04]\x00.([\x00-\x7f]{4})[A-Z0-9]{3}", re.DOTALL)
_ID3_HEADER_SIZE = 10
_MIN_PART_SIZE = 256  # anything smaller is a trailing tag
_OGG_FIRST_PAGE = re.compile(rb"OggS\x00\x02\x00{8}.{4}\x00{4}", re.DOTALL)
_OGG_PAGE_HEADER = struct.Struct("<4s10xII4sB")  # magic, stream serial, page index, CRC, segment count
_OGG_CRC_OFFSET = 22
_BIT_REVERSAL = bytes(int(f"{value:08b}"[::-1], 2) for value in range(256))


def _map_file(file: BinaryIO) -> mmap.mmap:
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _find_wav_offsets(data: mmap.mmap) -> Iterator[int]:
    offset = 0
    while is_wav_header(data[offset : offset + 12]):
        yield offset
        offset += 8 + int.from_bytes(data[offset + 4 : offset + 8], "little")


def _find_ogg_offsets(data: mmap.mmap) -> Iterator[int]:
    """Consecutive first pages belong to the multiplexed streams of one link."""
    previous_offset = None
    for match in _OGG_FIRST_PAGE.finditer(data):
        if previous_offset is None or data.find(b"OggS", previous_offset + 1) < match.start():
            yield match.start()
        previous_offset = match.start()


def _find_id3_offsets(data: mmap.mmap) -> Iterator[int]:
    """Yields the offset of each ID3v2 tag that has audio both before and after it."""
    previous_end = 0
    for match in _ID3_TAG.finditer(data):
        size = sum(byte << 7 * index for index, byte in enumerate(reversed(match[1])))
        end = match.start() + _ID3_HEADER_SIZE + size
        if min(match.start() - previous_end, len(data) - end) >= _MIN_PART_SIZE:
            yield match.start()
        previous_end = max(previous_end, end)


def is_mpeg_audio(header: bytes) -> bool:
    """Whether `header` starts with an ID3v2 tag, or with the sync word of an MP3 or ADTS frame."""
    return header.startswith(b"ID3") or (header[:1] == b"\xff" and header[1:2] >= b"\xe0")


def find_parts(file: BinaryIO) -> list[range]:
    """Returns the byte range of each concatenated WAV, FLAC, Ogg or tagged MP3 file. An ordinary file has one."""
    with _map_file(file) as data:
        header = data[:12]
        offsets = {0}
        if is_wav_header(header):
            offsets.update(_find_wav_offsets(data))
        elif header.startswith(b"fLaC"):
            offsets.update(match.start() for match in _FLAC_STREAM_INFO.finditer(data))
        elif header.startswith(b"OggS"):
            offsets.update(_find_ogg_offsets(data))
        elif is_mpeg_audio(header):
            offsets.update(_find_id3_offsets(data))
        starts = sorted(offsets)
        return [range(start, end) for start, end in zip(starts, [*starts[1:], len(data)], strict=True)]


def _compute_ogg_crc(page: bytes) -> bytes:
    """Ogg's CRC-32 is zlib's with the bit order reversed and without the two inversions."""
    page = page[:_OGG_CRC_OFFSET] + bytes(4) + page[_OGG_CRC_OFFSET + 4 :]
    crc = zlib.crc32(page.translate(_BIT_REVERSAL), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return crc.to_bytes(4, "big").translate(_BIT_REVERSAL)


def is_single_intact_ogg_stream(file: BinaryIO) -> bool:
    """Whether the file is one logical stream whose pages are all present and valid."""
    file.seek(0)
    expected_index = 0
    serials = set()
    while header := file.read(_OGG_PAGE_HEADER.size):
        if len(header) < _OGG_PAGE_HEADER.size:
            return False
        magic, serial, index, crc, segment_count = _OGG_PAGE_HEADER.unpack(header)
        segment_sizes = file.read(segment_count)
        page = header + segment_sizes + file.read(sum(segment_sizes))
        if (magic, index, crc) != (b"OggS", expected_index, _compute_ogg_crc(page)):
            return False
        serials.add(serial)
        expected_index += 1
    return len(serials) == 1
