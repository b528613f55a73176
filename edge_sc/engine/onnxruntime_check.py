"""Detects the one known case in which importing ONNX Runtime aborts the process."""

import platform
from functools import cache
from pathlib import Path

from edge_sc.errors import UserError

_CPU_DIRECTORY = Path("/sys/devices/system/cpu")
_MIN_FIXED_VERSION = (1, 27)  # Python 3.10 has no wheel later than 1.23


@cache
def check_onnxruntime_import() -> None:
    """Older versions raise SIGABRT at import on Arm if a CPU core is offline, as in a Jetson's low-power modes."""
    if platform.machine() != "aarch64":
        return
    try:
        online_cores = (_CPU_DIRECTORY / "online").read_text().strip()
        present_cores = (_CPU_DIRECTORY / "present").read_text().strip()
    except OSError:  # sysfs is not mounted
        return
    if online_cores == present_cores:
        return
    from importlib import metadata

    try:
        version = metadata.version("onnxruntime")
    except metadata.PackageNotFoundError:  # another distribution provides the module
        return
    if tuple(map(int, version.split(".")[:2])) < _MIN_FIXED_VERSION:
        raise UserError(
            f"ONNX Runtime {version} crashes when CPU cores are offline (online: {online_cores} of {present_cores}); "
            "select a power mode with all cores, such as `sudo nvpmodel -m 0`, or install onnxruntime 1.27 or later"
        )
