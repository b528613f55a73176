"""Private directories, and work directories that carry a marker file so that only our own are ever deleted."""

import shutil
from pathlib import Path

from edge_sc.errors import UserError

PRIVATE_DIRECTORY_MODE = 0o700
MARKER_NAME = ".edge-sc-work"
_MARKER_TEXT = "edge-sc created this work directory, and may delete it with all its contents.\n"


def create_private_directory(path: Path) -> Path:
    """Creates `path` and its missing parents with mode 0700. An existing directory keeps its permissions."""
    if not path.is_dir():
        if not path.parent.exists():
            create_private_directory(path.parent)
        path.mkdir(PRIVATE_DIRECTORY_MODE, exist_ok=True)
    return path


def is_work_directory(path: Path) -> bool:
    return (path / MARKER_NAME).is_file()


def create_work_directory(path: Path) -> Path:
    """Creates and marks `path`, or reuses it if it is marked or empty. Raises `UserError` if it has other contents."""
    if is_work_directory(path):
        return path
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UserError(f"{path} is needed as a work directory, but edge-sc did not create it; move or rename it")
    path.mkdir(parents=True, exist_ok=True)
    (path / MARKER_NAME).write_text(_MARKER_TEXT, encoding="utf-8")
    return path


def delete_work_directory(path: Path) -> bool:
    """Deletes `path` only if `create_work_directory` marked it, and returns whether it did."""
    if not is_work_directory(path):
        return False
    # The marker goes last, so that an interrupted deletion can be repeated.
    for entry in path.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        elif entry.name != MARKER_NAME:
            entry.unlink()
    (path / MARKER_NAME).unlink()
    if not path.is_symlink():
        path.rmdir()
    return True
