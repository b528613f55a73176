"""`edge-sc calibrate`: confidences, INT8 ranges and microphone levels."""

import math
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edge_sc.cli.options import ChannelOption, ConfigOption, DataArgument, LogOption, ModelOption, OutputDirectoryOption
from edge_sc.errors import UserError
from edge_sc.formats.times import parse_time


def confidence(data: DataArgument, out: OutputDirectoryOption, model: ModelOption = "default") -> None:
    """Fit confidences and the threshold for `unknown`, on recordings that the model was not trained on."""
    from edge_sc.calibration.confidence import fit_confidence
    from edge_sc.engine.model import Model
    from edge_sc.engine.model_directory import check_unused, copy_model, open_model
    from edge_sc.evaluation.datasets import load_clips, select_split
    from edge_sc.evaluation.metrics import evaluate_clips

    check_unused(out)
    directory = open_model(model)
    clips = select_split(load_clips(data), "validation")
    fit = fit_confidence(evaluate_clips(Model(directory), clips), directory.config)
    with copy_model(directory, out, calibration=fit.calibration):
        pass
    outside = "sounds with their own label left out" if fit.outside_simulated else "sounds outside the vocabulary"
    print(f"Calibration error on these clips: {fit.error_before:.3f} before, {fit.error_after:.3f} after")
    print(
        f"`unknown` below a confidence of {fit.calibration.unknown_below:.2f}: "
        f"{fit.known_rejected:.0%} of known sounds and {fit.outside_rejected:.0%} of {outside}"
    )


def int8(
    audio: Annotated[
        list[Path],
        Argument(exists=True, help="Recordings like those that the model will classify; no labels are needed."),
    ],
    out: OutputDirectoryOption,
    model: ModelOption = "default",
) -> None:
    """Measure INT8 ranges on your audio, and keep them if the model's predictions stay the same."""
    from edge_sc.audio.file_search import find_audio_files
    from edge_sc.calibration.int8 import calibrate_int8
    from edge_sc.engine.model_directory import open_model

    paths = []
    for path in audio:
        paths += find_audio_files(path) if path.is_dir() else [path]
    for report in calibrate_int8(open_model(model), paths, out):
        print(
            f"{report.network}: {report.quantized_layer_count} layers in INT8, "
            f"{report.float_layer_count} kept in float. "
            f"On {report.window_count} other windows it agrees with FP32 on {report.agreement:.1%} "
            f"and loses an expected {report.loss_points:.2f} points"
        )


def microphone(
    tone_db: Annotated[
        float | None, Option(min=20, max=160, help="The level of a 1 kHz calibrator, such as 94.")
    ] = None,
    meter_db: Annotated[float | None, Option(min=20, max=160, help="Or a meter's LAeq over the same time.")] = None,
    address: Annotated[
        str | None, Option("--input", help="What to measure, as for the daemon; a recording of it will do.")
    ] = None,
    source: Annotated[
        str | None, Option(help="The source's name in the log.", show_default="that of the input")
    ] = None,
    channel: ChannelOption = None,
    seconds: Annotated[int, Option(min=2, max=3600, help="How long to measure.")] = 10,
    since: Annotated[str | None, Option(help="Measure what the running daemon logged from this time on.")] = None,
    until: Annotated[str | None, Option(help="And up to this one.")] = None,
    valid_from: Annotated[
        str | None, Option(help="Also apply it to rows from this time on.", show_default="now")
    ] = None,
    box: Annotated[
        str | None, Option(help="The box's name, with or without its hardware tag.", show_default="this one")
    ] = None,
    db: LogOption = None,
    config: ConfigOption = None,
) -> None:
    """Turn a microphone's levels into sound pressure levels."""
    from edge_sc.calibration.microphone import CalibrationRequest, calibrate_microphone
    from edge_sc.scenelog.reader import parse_log_query
    from edge_sc.settings import SettingsOverrides, load_settings

    reference_db = tone_db or meter_db
    if reference_db is None or (tone_db and meter_db):
        raise UserError("give either --tone-db for a calibrator, or --meter-db for a meter's reading")
    if not math.isfinite(reference_db):
        raise UserError(f"the reference level must be a number, not {reference_db}")
    if until and not since:
        raise UserError("--until needs --since")
    settings = load_settings(config, SettingsOverrides(db=db))
    zone = settings.site.zone
    span = parse_log_query(zone, since, until)
    request = CalibrationRequest(
        reference_db=reference_db,
        is_tone=tone_db is not None,
        address=address,
        channel=channel,
        duration_s=seconds,
        since=span.since,
        until=span.until,
        box=box,
        source=source,
        valid_from=parse_time(valid_from, datetime.now(timezone.utc), zone) if valid_from else None,
    )
    calibration = calibrate_microphone(settings, request)
    level_dbfs = reference_db - calibration.offset_db
    print(f"{calibration.source} on {calibration.box}: {level_dbfs:.1f} dBFS is {reference_db:g} dB SPL")
