"""The daemon's clip directory, under a quota.

Only a file whose header comment matches its name is ever deleted. So a clip that the user has renamed, a clip from
`classify` and any file that we did not write are safe.
"""

import logging
import os
import shutil
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from edge_sc.clips.clip_file import (
    Clip,
    ClipHeader,
    encode_clip,
    find_unused_path,
    read_clip_header,
    write_clip_file,
)
from edge_sc.errors import StorageError
from edge_sc.formats.atomic_write import TEMPORARY_PATTERN
from edge_sc.formats.directories import create_private_directory

_STALE_TEMPORARY_AGE_S = 3600

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DiskReserves:
    log_reserve_bytes: int = 200 * 2**20  # clips leave this much free on the log's file system
    log_emergency_bytes: int = 4 * 2**20  # is freed when a write to the log has failed


def create_clip_directory(directory: Path) -> None:
    try:
        create_private_directory(directory)
    except OSError as error:
        raise StorageError(f"cannot create the clip directory {directory}: {error.strerror}") from error


def _read_deletable_header(path: Path) -> ClipHeader | None:
    header = read_clip_header(path)
    return header if header and not header.archive_key else None


class ClipStore:
    """Thread-safe. Methods raise OSError."""

    def __init__(
        self,
        directory: Path,
        quota_bytes: int,
        log_path: Path,
        report_deletion: Callable[[str], object] = lambda _: None,
        reserves: DiskReserves | None = None,
    ) -> None:
        """`report_deletion` receives the detection uid of each deleted clip."""
        self._report_deletion = report_deletion
        self._directory = directory
        self._quota_bytes = quota_bytes
        self._log_path = log_path.resolve()
        self._reserves = reserves or DiskReserves()
        self._lock = threading.Lock()
        self._own_sizes: dict[str, int] = {}  # by file name
        self._foreign_names: set[str] = set()

    def _shares_disk_with_log(self) -> bool:
        log_directory = next(parent for parent in self._log_path.parents if parent.exists())
        return self._directory.stat().st_dev == log_directory.stat().st_dev

    def _refresh_index(self) -> None:
        """Accounts for files that the user has moved, renamed or deleted. Only new names are opened."""
        names = set(os.listdir(self._directory))  # noqa: PTH208 (no Path object for each of many clips)
        self._own_sizes = {name: size for name, size in self._own_sizes.items() if name in names}
        self._foreign_names &= names
        for name in names - self._own_sizes.keys() - self._foreign_names:
            path = self._directory / name
            if _read_deletable_header(path):
                self._own_sizes[name] = path.stat().st_size
            elif path.match(TEMPORARY_PATTERN) and path.is_file():  # left by a kill, or being written by someone else
                if time.time() - path.stat().st_mtime > _STALE_TEMPORARY_AGE_S:
                    path.unlink()
            else:
                self._foreign_names.add(name)

    def _delete_oldest(self, required_bytes: int, reason: str) -> bool:
        """Frees `required_bytes` and returns True or, if all clips together are smaller, deletes nothing."""
        if required_bytes <= 0:
            return True
        if required_bytes > sum(self._own_sizes.values()):
            return False
        deleted_count = 0
        freed_bytes = 0
        for name in sorted(self._own_sizes):  # names start with the time
            if freed_bytes >= required_bytes:
                break
            size_bytes = self._own_sizes.pop(name)
            header = _read_deletable_header(self._directory / name)
            if header:
                (self._directory / name).unlink()
                if header.detection_uid:
                    self._report_deletion(header.detection_uid)
                deleted_count += 1
                freed_bytes += size_bytes
        logger.info("Deleted the %d oldest clip(s), %.1f MB, %s", deleted_count, freed_bytes / 1e6, reason)
        return freed_bytes >= required_bytes

    def free_disk_space(self) -> None:
        """Frees disk space for the log after a failed write, if deleting clips can do that."""
        if not self._shares_disk_with_log():
            return
        with self._lock:
            self._refresh_index()
            required_bytes = self._reserves.log_emergency_bytes - shutil.disk_usage(self._directory).free
            self._delete_oldest(required_bytes, "because the disk is too full for the log")

    def save_clip(self, clip: Clip) -> Path | None:
        """Returns None, with a warning, if the clip fits neither the quota nor the disk."""
        with self._lock:
            create_private_directory(self._directory)  # the user may have moved it away
            path = find_unused_path(self._directory, clip.name)
            data = encode_clip(clip, path.name)
            self._refresh_index()
            reserve_bytes = self._reserves.log_reserve_bytes if self._shares_disk_with_log() else 0
            disk_excess_bytes = len(data) + reserve_bytes - shutil.disk_usage(self._directory).free
            quota_excess_bytes = len(data) + sum(self._own_sizes.values()) - self._quota_bytes
            if disk_excess_bytes > quota_excess_bytes:
                limit = "the free disk space"
            else:
                limit = f"clips.quota_mb ({self._quota_bytes / 1e6:g})"
            if not self._delete_oldest(max(disk_excess_bytes, quota_excess_bytes), f"to stay within {limit}"):
                logger.warning("A clip was not saved: it exceeds %s, and deleting older clips would not help", limit)
                return None
            write_clip_file(path, data)
            self._own_sizes[path.name] = len(data)
            return path
