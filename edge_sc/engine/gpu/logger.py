"""Collects TensorRT's error messages, so that a failure can name its cause."""

from collections import deque
from functools import cache
from types import ModuleType
from typing import Any

from edge_sc.errors import GpuError

_MAX_ERROR_COUNT = 20

ERROR_MESSAGES: deque[str] = deque(maxlen=_MAX_ERROR_COUNT)


@cache  # a library keeps the first logger that it receives for the life of the process
def get_logger(trt: ModuleType) -> Any:
    """`trt` is `tensorrt` or `tensorrt_rtx`. Each has its own base class."""
    base_class: Any = trt.ILogger

    class Logger(base_class):
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(base_class.Severity.ERROR):
                ERROR_MESSAGES.append(message)

    return Logger()


def _pop_cause() -> str:
    """The first error as one line. Clears the errors."""
    cause = ERROR_MESSAGES[0] if ERROR_MESSAGES else "no error was logged"
    ERROR_MESSAGES.clear()
    return " ".join(cause.split())


def check_result(result: Any, action: str) -> Any:
    """TensorRT reports a failure by returning None or False."""
    if result is None or result is False:
        raise GpuError(f"TensorRT could not {action}: {_pop_cause()}")
    return result


def create_with_logger(trt: ModuleType, class_name: str) -> Any:
    """A `Builder` or a `Runtime`. The bindings raise TypeError when TensorRT cannot initialise CUDA."""
    try:
        return getattr(trt, class_name)(get_logger(trt))
    except TypeError as error:
        package = trt.__name__.replace("_", "-")
        raise GpuError(
            f"TensorRT could not initialise: {_pop_cause()}; "
            f"if `nvidia-smi` shows CUDA 12, update the driver or install {package}-cu12 in place of {package}"
        ) from error
