"""`edge-sc alert`."""

from typing import Annotated

from typer import Argument, Exit

from edge_sc.cli.options import ConfigOption
from edge_sc.formats.rows import escape_control_characters


def send_test_alert(
    name: Annotated[str | None, Argument(help="The name of an alert in the settings.", show_default="all")] = None,
    config: ConfigOption = None,
) -> None:
    """Send a test message to an alert's webhook and notification services, and report each result."""
    from edge_sc.daemon.alerts.target_check import send_test_messages
    from edge_sc.settings import load_settings

    has_failed = False
    for target_name, error in send_test_messages(load_settings(config), name):
        result = f"failed: {error}" if error else "delivered"
        print(escape_control_characters(f"{target_name}: {result}"), flush=True)
        has_failed |= error is not None
    if has_failed:
        raise Exit(1)
