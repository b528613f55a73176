"""The chunks of a WAV file, and checks of the data size that its header declares."""

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO

_MAX_CHUNK_COUNT = 1000
_CHUNK_HEADER = struct.Struct("<4sI")
_TRAILING_TAGS = (b"ID3", b"TAG", b"APET")


def is_wav_header(header: bytes) -> bool:
    return header[:4] in (b"RIFF", b"RF64") and header[8:12] == b"WAVE"


def iterate_chunks(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Yields each chunk's id and size, with `file` positioned at its data. Yields nothing for another format."""
    file.seek(0)
    if not is_wav_header(file.read(12)):
        return
    rf64_data_size = None
    for _ in range(_MAX_CHUNK_COUNT):
        header = file.read(_CHUNK_HEADER.size)
        if len(header) < _CHUNK_HEADER.size:
            return
        chunk_id, size = _CHUNK_HEADER.unpack(header)
        data_offset = file.tell()
        if chunk_id == b"ds64":
            rf64_data_size = int.from_bytes(file.read(16)[8:], "little")
        if chunk_id == b"data" and rf64_data_size is not None:
            size = rf64_data_size
        yield chunk_id, size
        file_size = file.seek(0, os.SEEK_END)
        file.seek(min(data_offset + size + size % 2, file_size))


def _is_chunk_at(file: BinaryIO, offset: int, file_size: int) -> bool:
    file.seek(offset)
    header = file.read(_CHUNK_HEADER.size)
    if len(header) < _CHUNK_HEADER.size:
        return False
    chunk_id, size = _CHUNK_HEADER.unpack(header)
    is_printable = all(32 <= byte < 127 for byte in chunk_id)
    return chunk_id.startswith(_TRAILING_TAGS) or (is_printable and offset + len(header) + size <= file_size)


def count_undeclared_bytes(file: BinaryIO) -> int:
    """Returns the size of the sample data minus the size that the header declares.

    The result is positive if the header was never finalised (a power cut), and negative for a truncated file.
    """
    file_size = file.seek(0, os.SEEK_END)
    for chunk_id, size in iterate_chunks(file):
        if chunk_id != b"data":
            continue
        data_end = file.tell() + size
        if data_end > file_size:
            return file_size - data_end
        offsets = (data_end, data_end + 1)  # a chunk of odd size is padded
        is_consistent = file_size in offsets or any(_is_chunk_at(file, offset, file_size) for offset in offsets)
        return 0 if is_consistent else file_size - data_end
    return 0
