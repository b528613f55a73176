"""The `gui` command."""

from typing import Annotated

from typer import Option

from edge_sc.cli.options import ChannelOption, ConfigOption, LogOption
from edge_sc.cli.process import STOP_SIGNALS
from edge_sc.errors import UserError


def gui(
    address: Annotated[
        str | None,
        Option(
            "--input",
            help="A device, a configured source's name, a URL, a file or `demo`.",
            show_default="the last one used",
        ),
    ] = None,
    connect: Annotated[
        str | None, Option(metavar="URL", help="Show the daemon at this URL. Its token goes in EDGE_SC_TOKEN.")
    ] = None,
    model: Annotated[
        str | None,
        Option(help="A model directory, hf://owner/name, `default` or `light`.", show_default="the last one used"),
    ] = None,
    channel: ChannelOption = None,
    db: LogOption = None,
    config: ConfigOption = None,
) -> None:
    """Open the live window."""
    from edge_sc.gui.app import run_window
    from edge_sc.gui.sessions.local import PIPE_ERROR
    from edge_sc.gui.sessions.remote import RemoteSession
    from edge_sc.settings import SettingsOverrides, load_settings

    if connect and (address or model or channel):
        raise UserError("with --connect the daemon chooses the input and the model")
    if address == "-":
        raise UserError(PIPE_ERROR)
    settings = load_settings(config, SettingsOverrides(db=db))
    remote = RemoteSession(connect, settings.http.token) if connect else None
    run_window(settings, address, channel, model, remote, STOP_SIGNALS)
