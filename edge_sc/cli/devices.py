"""`edge-sc devices`."""

import logging

from edge_sc.cli.options import FormatOption
from edge_sc.formats.rows import Format, RowPrinter

logger = logging.getLogger(__name__)


def list_devices(output_format: FormatOption = Format.table) -> None:
    """List the microphones and other inputs."""
    from edge_sc.audio.devices import list_input_devices

    devices = list_input_devices()
    if not devices:
        logger.info("There are no input devices. `edge-sc daemon --input demo` runs without one.")
    name_width = max((len(device.identity) for device in devices), default=0)
    printer = RowPrinter(output_format, {"name": name_width, "channels": 0, "rate_hz": 0, "default": 0, "host_api": 0})
    for device in devices:
        # The name includes the port only if it must, so that a single microphone can move to another port.
        has_duplicate = any(other.name == device.name and other.port != device.port for other in devices)
        printer.print_row(vars(device) | {"name": device.identity if has_duplicate else device.name})
