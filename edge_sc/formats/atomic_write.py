"""Atomic, durable writes: after an error, a kill or a power cut, the target is the old version or the new one."""

import errno
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PRIVATE_FILE_MODE = 0o600
TEMPORARY_PATTERN = ".edge-sc-*.tmp"
"""Matches the temporary files and directories that a killed process leaves beside the target."""

_DESCRIPTOR_PATH = re.compile(r"/dev/(stdout|stderr|fd/\d+)|/proc/\w+/fd/\d+")


def sync_path(path: Path) -> None:
    """Flushes a file, or the entries of a directory, to the storage device."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems have no fsync
            raise
    finally:
        os.close(descriptor)


def _make_temporary_path(target: Path) -> Path:
    return target.with_name(TEMPORARY_PATTERN.replace("*", os.urandom(6).hex()))


def _is_stream(path: Path) -> bool:
    """True for a pipe, a device or an open descriptor, none of which can be replaced by a rename."""
    return bool(_DESCRIPTOR_PATH.fullmatch(str(path))) or (path.exists() and not path.is_file())


@contextmanager
def _attribute_errors(path: Path, temporary_path: Path) -> Iterator[None]:
    """Makes an `OSError` about `temporary_path`, or a failed write, name the caller's `path`."""
    try:
        yield
    except OSError as error:
        is_failed_write = error.filename is None and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if is_failed_write or str(error.filename).startswith(str(temporary_path)):
            error.filename = str(path)
        raise


@contextmanager
def _spool_to_stream(path: Path) -> Iterator[Path]:
    with tempfile.NamedTemporaryFile() as spool:
        yield Path(spool.name)
        with _attribute_errors(path, Path(spool.name)), path.open("ab") as stream:
            shutil.copyfileobj(spool, stream)


@contextmanager
def write_file_atomically(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yields the path of an empty temporary file, which replaces `path` if the block raises no exception.

    The temporary name ends in `.tmp`, so pass the format to libraries that infer it from the suffix. A symbolic link
    is followed, and an existing file keeps its permissions. With `private`, only the owner can read the file.
    """
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    if _is_stream(path):
        with _spool_to_stream(path) as spool_path:
            yield spool_path
        return
    target = Path(os.path.realpath(path))
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    temporary_path = _make_temporary_path(target)
    try:
        with _attribute_errors(path, temporary_path):
            temporary_path.touch(PRIVATE_FILE_MODE if private else 0o666, exist_ok=False)
            if target.exists() and not private:
                with suppress(PermissionError):  # FAT has no permission bits
                    temporary_path.chmod(stat.S_IMODE(target.stat().st_mode))
            yield temporary_path
            sync_path(temporary_path)
            temporary_path.replace(target)
    except BaseException:
        with suppress(OSError):
            temporary_path.unlink()
        raise
    sync_path(target.parent)


def write_bytes_atomically(path: Path, data: bytes, *, private: bool = False) -> None:
    with write_file_atomically(path, private=private) as temporary_path:
        temporary_path.write_bytes(data)


def write_text_atomically(path: Path, text: str, *, private: bool = False) -> None:
    """Writes UTF-8. The undecodable bytes of a file name in `text` become backslash escapes."""
    write_bytes_atomically(path, text.encode("utf-8", "backslashreplace"), private=private)


@contextmanager
def write_directory_atomically(path: Path, *, replace: bool = False) -> Iterator[Path]:
    """Yields an empty temporary directory, which becomes `path` if the block raises no exception.

    `path` must be absent or empty, unless `replace` is set. Then its contents are deleted, so the caller must have
    verified that they are ours. A replacement takes two renames; a kill between them leaves the old version
    beside `path`, under `TEMPORARY_PATTERN`.
    """
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = _make_temporary_path(target)
    previous_path = _make_temporary_path(target)
    try:
        with _attribute_errors(path, temporary_path):
            temporary_path.mkdir()
            yield temporary_path
            for entry in [*temporary_path.rglob("*"), temporary_path]:
                sync_path(entry)
            if replace and target.is_dir():
                target.rename(previous_path)
            temporary_path.rename(target)
    except BaseException:
        if previous_path.exists() and not target.exists():
            previous_path.rename(target)
        shutil.rmtree(temporary_path, ignore_errors=True)
        raise
    sync_path(target.parent)
    shutil.rmtree(previous_path, ignore_errors=True)
