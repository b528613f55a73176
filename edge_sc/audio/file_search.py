"""Finds the audio files in a directory tree, and records what was skipped."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from edge_sc.errors import UserError, format_error


def _parse_suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


_VIDEO_SUFFIXES = _parse_suffixes("3g2 3gp asf avi flv m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv ts vob webm wmv")
AUDIO_SUFFIXES = _VIDEO_SUFFIXES | _parse_suffixes(
    "aac ac3 aif aifc aiff amr ape au bwf caf dts eac3 flac m4a m4b mka mp2 mp3 oga ogg opus rf64 spx tta w64 wav wave "
    "weba wma wv"
)
# Not probed, so that a recorder's text files do not load FFmpeg. A playlist would repeat the files that it lists.
_NON_AUDIO_SUFFIXES = _parse_suffixes(
    "csv db db-shm db-wal ffconcat gpx html ini jpeg jpg json jsonl log m3u m3u8 md mpd pdf png toml tsv txt xml zip"
)
_SYSTEM_NAME = re.compile(
    r"\..*|\$recycle\.bin|recycle[dr]|system volume information|__macosx|[#@]recycle|@eadir|#snapshot|lost\+found"
    r"|network trash folder",
    re.IGNORECASE | re.DOTALL,
)


@dataclass
class FileListing:
    audio_paths: list[Path] = field(default_factory=list)
    other_paths: list[Path] = field(default_factory=list)  # files that are not audio
    system_paths: list[Path] = field(default_factory=list)  # hidden, AppleDouble, trash and system entries
    errors: list[UserError] = field(default_factory=list)  # directories that cannot be listed


def _is_system_entry(path: Path) -> bool:
    """A directory named `Trash` may be a label; it counts only with the layout of the freedesktop.org trash."""
    if path.name == "Trash":
        return (path / "files").is_dir() and (path / "info").is_dir()
    return bool(_SYSTEM_NAME.fullmatch(path.name))


def _is_audio_file(path: Path, probe: bool) -> bool:
    suffix = path.suffix.lower()
    is_conclusive = suffix in _NON_AUDIO_SUFFIXES or suffix in AUDIO_SUFFIXES - _VIDEO_SUFFIXES
    if not probe or is_conclusive or not path.is_file():
        return suffix in AUDIO_SUFFIXES
    from edge_sc.audio.ffmpeg_file import count_audio_tracks

    track_count = count_audio_tracks(path)
    if track_count is None:
        return suffix in _VIDEO_SUFFIXES  # a damaged video is reported when it is read
    return track_count > 0


def scan_directory(directory: Path, probe: bool = False) -> FileListing:
    """Lists `directory` recursively. With `probe`, videos and files with unknown suffixes are checked for audio."""
    listing = FileListing()
    visited = set()

    def record_error(error: OSError) -> None:
        listing.errors.append(UserError(format_error(error)))

    for parent, directory_names, file_names in os.walk(directory, onerror=record_error, followlinks=True):
        real_path = os.path.realpath(parent)
        if real_path in visited:
            directory_names.clear()
            continue
        visited.add(real_path)
        directory_names.sort()
        for name in list(directory_names):
            if _is_system_entry(Path(parent, name)):
                listing.system_paths.append(Path(parent, name))
                directory_names.remove(name)
        for name in sorted(file_names):
            path = Path(parent, name)
            if _is_system_entry(path):
                listing.system_paths.append(path)
            elif _is_audio_file(path, probe):
                listing.audio_paths.append(path)
            else:
                listing.other_paths.append(path)
    listing.audio_paths.sort()
    return listing


def find_audio_files(directory: Path) -> list[Path]:
    """Returns the files with a suffix in AUDIO_SUFFIXES, sorted. Hidden, trash and system entries are excluded."""
    listing = scan_directory(directory)
    if listing.errors:
        raise listing.errors[0]
    return listing.audio_paths
