"""The files that the daemon keeps beside the scene log: a lock, a disk space reserve and a failure marker."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from edge_sc.errors import LogInUseError
from edge_sc.formats.atomic_write import PRIVATE_FILE_MODE
from edge_sc.formats.directories import create_private_directory
from edge_sc.scenelog.database import get_sidecar_path, translate_sqlite_errors

_MAX_RESERVE_BYTES = 4 * 2**20
_MAX_RESERVE_FRACTION = 0.25  # of the free space


@contextmanager
def lock_log(log_path: Path) -> Iterator[None]:
    """Refuses a second daemon. The kernel releases the lock with the process, so a crash never blocks a restart."""
    with translate_sqlite_errors(log_path):
        create_private_directory(log_path.parent)
        lock = filelock.FileLock(get_sidecar_path(log_path, ".lock"), mode=PRIVATE_FILE_MODE)
        try:
            acquired_lock = lock.acquire(blocking=False)
        except filelock.Timeout:
            raise LogInUseError(f"another daemon is writing to {log_path}; stop it, or choose another --db") from None
    with acquired_lock:
        yield


class DiskReserve:
    """Space that is set aside for the last write before a stop on a full disk."""

    def __init__(self, log_path: Path) -> None:
        self._path = get_sidecar_path(log_path, ".edge-sc-reserve")

    def allocate(self) -> None:
        with suppress(OSError):  # the daemon also runs without a reserve
            self._path.touch(PRIVATE_FILE_MODE)
            free_bytes = shutil.disk_usage(self._path.parent).free
            size_bytes = min(_MAX_RESERVE_BYTES, int(_MAX_RESERVE_FRACTION * free_bytes))
            with self._path.open("ab") as file:  # a killed daemon's reserve is reused
                file.write(bytes(max(0, size_bytes - file.tell())))

    def release(self) -> None:
        with suppress(OSError):
            self._path.unlink()


class FailureMarker:
    """An empty file, which fits on a full disk. It tells the next run why the previous one's last rows are missing."""

    def __init__(self, log_path: Path) -> None:
        self._path = get_sidecar_path(log_path, ".edge-sc-unwritable")
        self.is_present = self._path.exists()

    def create(self) -> None:
        with suppress(OSError):  # a read-only file system
            self._path.touch(PRIVATE_FILE_MODE)
            self.is_present = True

    def remove(self) -> None:
        if self.is_present:
            with suppress(OSError):
                self._path.unlink()
            self.is_present = False
