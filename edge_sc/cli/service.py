"""`edge-sc service`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from edge_sc.cli.options import ConfigOption

logger = logging.getLogger(__name__)


def set_up_service(
    config: ConfigOption = None,
    print_only: Annotated[bool, Option("--print", help="Only print the unit.")] = False,
    unit_directory: Annotated[
        Path | None,
        Option("--unit-dir", exists=True, file_okay=False, help="Write the unit here, and do not start it."),
    ] = None,
) -> None:
    """Install and start the daemon as a systemd service, with its engines built."""
    from edge_sc.daemon.install import SYSTEM_UNIT_DIRECTORY, install_service, plan_service, start_service

    plan = plan_service(config, unit_directory or SYSTEM_UNIT_DIRECTORY)
    if print_only:
        print(plan.unit_text, end="")
        if plan.environment_text:
            logger.info("The unit reads the token from %s, which --print does not write.", plan.environment_path)
        return
    install_service(plan)
    logger.info("Wrote %s. It logs to %s", plan.unit_path, plan.log_path)
    if not unit_directory:
        start_service()
        logger.info("It is running, and starts at every boot. `journalctl -fu edge-sc` shows its output.")
