"""`edge-sc daemon`."""

import signal
from typing import Annotated

from typer import Exit, Option

from edge_sc.cli.options import ChannelOption, ConfigOption, FormatOption, LogOption, PrecisionOption
from edge_sc.cli.process import STOP_SIGNALS
from edge_sc.formats.rows import LOG_TABLE_WIDTHS, Format, RowPrinter


def daemon(
    inputs: Annotated[
        list[str] | None,
        Option(
            "--input",
            help="A device or source name, a stream URL, a file, `-` for raw PCM, or `demo`. Repeatable.",
            show_default="the system's microphone",
        ),
    ] = None,
    config: ConfigOption = None,
    db: LogOption = None,
    listen: Annotated[str | None, Option(metavar="[HOST:]PORT", help="Serve the dashboard and the API.")] = None,
    mqtt: Annotated[str | None, Option(metavar="URL", help="Publish to this mqtt:// or mqtts:// broker.")] = None,
    box: Annotated[str | None, Option(help="This box's name.", show_default="its host name")] = None,
    model: Annotated[str | None, Option(help="A model directory, hf://OWNER/NAME, `default` or `light`.")] = None,
    backend: Annotated[str | None, Option(metavar="auto|cpu|tensorrt|tensorrt-rtx", show_default="auto")] = None,
    precision: PrecisionOption = None,
    output_format: FormatOption = Format.table,
    channel: ChannelOption = None,
    rate: Annotated[int | None, Option(help="Of `-` or a device, in hertz.", show_default="16000 for `-`")] = None,
    channels: Annotated[int | None, Option(help="Of `-` or a device.", show_default="1 for `-`")] = None,
    sample_format: Annotated[
        str | None,
        Option(metavar="s16|s24|s32|f32", help="Of `-`: little-endian; s24 is three bytes.", show_default="s16"),
    ] = None,
    live: Annotated[bool, Option("--live", help="Treat `-` like a microphone: stalls are gaps.")] = False,
    detections: Annotated[
        bool, Option("--detections", help="Print each detection when it ends, in place of the segments.")
    ] = False,
) -> None:
    """Listen, print what is going on, and log it. Files, `demo` and pipes without --live are logged only with --db."""
    from edge_sc.audio.sources import SourceOverrides, create_source, select_sources
    from edge_sc.daemon.output_selection import ALL_OUTPUTS, OutputRequest, select_non_live_outputs
    from edge_sc.daemon.service import Daemon
    from edge_sc.engine.backends import load_model
    from edge_sc.settings import SettingsOverrides, load_settings

    overrides = SettingsOverrides(
        box=box, db=db, model=model, backend=backend, precision=precision, listen=listen, mqtt_url=mqtt
    )
    settings = load_settings(config, overrides)
    source_overrides = SourceOverrides(
        inputs=inputs, channel=channel, rate=rate, channels=channels, sample_format=sample_format, live=live or None
    )
    sources = [create_source(source_settings) for source_settings in select_sources(settings, source_overrides)]
    request = OutputRequest(
        has_db_option=db is not None,
        has_listen_option=listen is not None,
        has_mqtt_option=mqtt is not None,
        has_input_option=bool(inputs),
        has_config_option=config is not None,
        settings_list_sources="source" in settings.model_fields_set,
        settings_name_log=settings.has_explicit_db,
    )
    printer = RowPrinter(output_format, LOG_TABLE_WIDTHS, live=True, zone=settings.site.zone)
    loaded_model = load_model(settings.model, settings.backend, settings.precision)
    service = Daemon(settings, loaded_model, sources, ALL_OUTPUTS, select_non_live_outputs(request))
    for signal_number in STOP_SIGNALS:
        if signal_number == signal.SIGINT or signal.getsignal(signal_number) != signal.SIG_IGN:  # respects nohup
            signal.signal(signal_number, lambda *_: service.stop_event.set())
    if not service.run(lambda row: printer.print_row(vars(row)), prints_detections=detections):
        raise Exit(1)
