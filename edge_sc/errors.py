"""Exceptions that the user can act on. The command line prints each as one line and exits with status 1."""


class UserError(Exception):
    """Invalid input or a missing dependency. The message is one line that names the cause and the fix."""


class DamagedInputError(UserError):
    """One input (a recording, a scene log, a model file) is corrupt or unreadable; other inputs may be valid."""


class StorageError(UserError):
    """A database or file cannot be read or written: the disk is full, read-only, locked or failing."""


class LogInUseError(StorageError):
    """Another daemon is writing to the scene log."""


class SourceError(UserError):
    """A live source (a microphone, a network stream, a pipe) cannot be opened or has failed."""


class GpuError(UserError):
    """The GPU back end is unavailable; another back end may work."""


class SelfTestError(UserError):
    """A network's outputs differ from the reference outputs stored with it."""


def format_error(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, UserError | OSError):
        return str(error)
    return f"{type(error).__name__}: {error}"
