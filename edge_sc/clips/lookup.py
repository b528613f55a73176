"""Resolves the clip name of a row or a message to a file."""

from collections.abc import Iterator
from pathlib import Path

from edge_sc.clips.clip_file import read_clip_header
from edge_sc.scenelog.clips import read_clip_directories
from edge_sc.settings import ClipSettings


def _list_directories(log_path: Path, directory: Path | None) -> Iterator[Path]:
    if directory:
        yield directory
    yield ClipSettings().get_directory(log_path)
    if log_path.is_file():
        for recorded_directory in read_clip_directories(log_path):
            yield recorded_directory
            yield log_path.parent / recorded_directory.name  # the log was copied together with its clips


def find_clip(name: str, log_path: Path, directory: Path | None = None) -> Path | None:
    """Searches `directory`, the default directory and those that the log records. `name` may be untrusted.

    Returns None unless `name` is a plain file name and edge-sc wrote that file as a clip.
    """
    if "\0" in name or Path(name).name != name:
        return None
    paths = (candidate / name for candidate in _list_directories(log_path, directory))
    return next((path for path in paths if read_clip_header(path)), None)


def read_clip_onset_s(path: Path) -> float:
    """Returns the time from the clip's first sample to the detection's onset, or 0 if `path` is not a clip."""
    header = read_clip_header(path)
    return header.onset_s if header else 0.0
