"""Process-wide set-up that all commands share: standard streams, logging, stop signals and error reporting."""

import io
import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

from edge_sc.errors import UserError, format_error
from edge_sc.formats.rows import escape_control_characters

STOP_SIGNALS = tuple(getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name))
_EXTRA_BY_PACKAGE = {
    "torch": "train",
    "onnxscript": "train",
    "matplotlib": "train",
    "distributed": "cluster",
    "PySide6": "gui",
    "pyqtgraph": "gui",
}

logger = logging.getLogger("edge_sc")


class _StderrHandler(logging.Handler):
    """Writes one line per record to the current `sys.stderr`, which a progress bar replaces while it runs."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        with suppress(OSError):
            print(prefix + escape_control_characters(record.getMessage()), file=sys.stderr)


class _StopSignalHandler:
    """Raises `KeyboardInterrupt` on a stop signal, so that `finally` blocks run. A repeated signal kills at once."""

    def __init__(self) -> None:
        self.signal_number: int | None = None
        for signal_number in STOP_SIGNALS:
            if signal.getsignal(signal_number) != signal.SIG_IGN:  # as under nohup
                signal.signal(signal_number, self._handle_signal)

    def _handle_signal(self, signal_number: int, _frame: FrameType | None) -> None:
        self.signal_number = signal_number
        signal.signal(signal_number, signal.SIG_DFL)
        raise KeyboardInterrupt


def _configure_streams() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by the parent, as with `>&-`
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115 - stays open until exit
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    logger.handlers = [_StderrHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)


def _check_working_directory() -> None:
    try:
        os.getcwd()  # noqa: PTH109
    except FileNotFoundError as error:
        raise UserError("the working directory has been deleted; change to another one") from error


def _describe_failure(error: Exception) -> str | None:
    """The message for a failure of the input or the machine. None for a bug, which keeps its traceback."""
    if isinstance(error, UserError | OSError):
        return format_error(error)
    if isinstance(error, MemoryError):
        return "out of memory; close other programs, or process less at once (--jobs, --since)"
    if isinstance(error, ModuleNotFoundError):
        extra = _EXTRA_BY_PACKAGE.get(str(error.name).partition(".")[0])
        return extra and f"this needs {error.name}; in the edge-sc checkout, run: pip install '.[{extra}]'"
    if isinstance(error, ImportError) and ".so" in str(error):  # a missing system library, or no memory to map one
        return f"cannot load a shared library: {str(error).strip().splitlines()[-1]}"
    if isinstance(error, RuntimeError) and str(error) == "can't start new thread":
        return "cannot start a thread: the limit on memory or on processes is reached"
    return None


def _run_reporting_errors(command: Callable[[], object]) -> int:
    try:
        _check_working_directory()
        command()
    except SystemExit as exit_request:
        return exit_request.code if isinstance(exit_request.code, int) else int(exit_request.code is not None)
    except Exception as error:
        message = _describe_failure(error)
        if message is None:
            raise
        logger.error("%s", message)
        return 1
    return 0


def _flush_streams(exit_status: int) -> int:
    """Flushes before the interpreter does, which would print "Exception ignored" and exit with status 120."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            if stream is sys.stdout and exit_status == 0:
                exit_status = 1
                if not isinstance(error, BrokenPipeError):
                    logger.error("cannot write to standard output: %s", error.strerror)
    return exit_status


def run_process(command: Callable[[], object]) -> int:
    """Returns the exit status: the command's own, 1 after an error, or 128 plus the number of a stop signal."""
    _configure_streams()
    stop_handler = _StopSignalHandler()
    try:
        exit_status = _flush_streams(_run_reporting_errors(command))
    except KeyboardInterrupt:
        exit_status = _flush_streams(128 + signal.SIGINT)
    return 128 + stop_handler.signal_number if stop_handler.signal_number else exit_status
