"""Relates a microphone's levels to sound pressure, from a calibrator's tone or a sound level meter's reading."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from itertools import chain
from pathlib import Path

import numpy as np

from edge_sc.audio.messages import AudioBlock, Outage, SourceMessage
from edge_sc.audio.sources import InputKind, Source, SourceOverrides, create_source, get_input_kind, select_sources
from edge_sc.daemon.identity import get_box_name
from edge_sc.errors import UserError
from edge_sc.formats.urls import redact_source_name
from edge_sc.scenelog.calibrations import Calibration, add_calibration
from edge_sc.scenelog.database import escape_surrogates, from_us, to_us
from edge_sc.scenelog.exclusions import CALIBRATOR_MARGIN_US, CALIBRATOR_REASON, Exclusion, add_exclusions
from edge_sc.scenelog.log_set import MAX_WINDOW_US, LogSet
from edge_sc.scenelog.reader import LogQuery, read_log, read_source_names
from edge_sc.scenelog.records import create_uid
from edge_sc.settings import Settings, SourceSettings
from edge_sc.stream.level_statistics import SECOND, convert_to_decibels, measure_second_levels
from edge_sc.survey.selection import HALF_SECOND_US, find_runs

_MIN_DURATION_S = 2
_MIN_LEVEL_DBFS = -90.0
_MAX_TONE_DEVIATION_DB = 0.5
_TONE_SEARCH_RADIUS = timedelta(minutes=10)  # a tone may begin before the measured span and end after it
_HARDWARE_TAG_PATTERN = re.compile(r"-[0-9a-f]{6}$")

SourceKey = tuple[str, str]  # the box and the source

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, repr=False)
class CalibrationRequest:
    """The options of `edge-sc calibrate microphone`; None means not given."""

    reference_db: float
    is_tone: bool  # False: `reference_db` is a meter's LAeq
    address: str | None = None
    channel: int | None = None
    duration_s: float = 10
    since: datetime | None = None  # measure the logged levels instead of an input
    until: datetime | None = None
    box: str | None = None
    source: str | None = None
    valid_from: datetime | None = None


@dataclass(frozen=True)
class LevelMeasurement:
    """Uncalibrated one-second values."""

    laeq_dbfs: np.ndarray
    clipped: np.ndarray

    def compute_level_dbfs(self, is_tone: bool) -> float:
        """Returns the LAeq. For a tone it excludes unsteady seconds, such as handling noise."""
        if len(self.laeq_dbfs) < _MIN_DURATION_S:
            raise UserError(f"calibration needs at least {_MIN_DURATION_S} s of audio")
        max_deviation_db = _MAX_TONE_DEVIATION_DB if is_tone else np.inf
        is_included = np.abs(self.laeq_dbfs - np.median(self.laeq_dbfs)) <= max_deviation_db
        if is_included.mean() <= 0.5:
            raise UserError("the level is not steady; fit the calibrator tightly and turn off automatic gain")
        if self.clipped[is_included].any():
            raise UserError("the signal is clipped; lower the gain, and do not change it after calibrating")
        level_dbfs = float(convert_to_decibels(np.mean(10 ** (self.laeq_dbfs[is_included] / 10))))
        if level_dbfs < _MIN_LEVEL_DBFS:
            raise UserError(f"the level is below {_MIN_LEVEL_DBFS:g} dBFS; is the microphone muted?")
        return level_dbfs


def _iter_audio_blocks(messages: Iterable[SourceMessage]) -> Iterator[AudioBlock]:
    for message in messages:
        if isinstance(message, Outage):
            raise message
        if isinstance(message, AudioBlock):
            yield message


def _take_frames(blocks: Iterable[AudioBlock], frame_count: int) -> Iterator[np.ndarray]:
    for block in blocks:
        yield block.samples[:frame_count]
        frame_count -= len(block.samples)
        if frame_count <= 0:
            return


def measure_source(source: Source, duration_s: float) -> LevelMeasurement:
    try:
        with closing(source.connect()) as messages:
            blocks = _iter_audio_blocks(messages)
            first_block = next(blocks, None)
            if first_block is None:
                raise UserError("the input has no audio")
            samples = _take_frames(chain([first_block], blocks), int(duration_s * first_block.rate_hz))
            seconds = np.concatenate([np.empty(0, SECOND), *measure_second_levels(first_block.rate_hz, samples)])
    except Outage as outage:
        raise UserError(f"{outage} If the daemon has it open, use --since 10s.") from outage
    return LevelMeasurement(seconds["laeq_cb"] / 100, seconds["clipped"].astype(bool))


def measure_log(path: Path, key: SourceKey, since: datetime, until: datetime | None) -> LevelMeasurement:
    """Reads the levels that the daemon logged, since it holds the microphone open."""
    box, source_name = key
    with LogSet([path], LogQuery(since, until, sources=[source_name])) as logs:
        if key not in logs.sources:
            raise UserError(f"{path} has nothing from {source_name!r} on {box} in that time")
        source = logs.get_source(box, source_name)
        if source.span_us[1] - source.span_us[0] > MAX_WINDOW_US:
            raise UserError("the measurement spans over 4 days; give its time with --since and --until")
        seconds = source.read_window(*source.span_us).seconds
        return LevelMeasurement(seconds.laeq_db - source.calibration.get_offsets_db(seconds.time_us), seconds.clipped)


def _mark_logged_tone(path: Path, key: SourceKey, since: datetime, until: datetime, level_dbfs: float) -> None:
    """Excludes from surveys each run of seconds at `level_dbfs` that overlaps the measured span."""
    with LogSet([path], LogQuery(since - _TONE_SEARCH_RADIUS, until + _TONE_SEARCH_RADIUS, sources=[key[1]])) as logs:
        source = logs.get_source(*key)
        seconds = source.read_window(*source.span_us).seconds
    levels_dbfs = seconds.laeq_db - source.calibration.get_offsets_db(seconds.time_us)
    starts, ends = find_runs(np.abs(levels_dbfs - level_dbfs) <= _MAX_TONE_DEVIATION_DB)
    starts_us = seconds.time_us[starts] - HALF_SECOND_US
    ends_us = seconds.time_us[ends - 1] + HALF_SECOND_US
    is_measured = (starts_us < to_us(until)) & (ends_us > to_us(since))
    if not is_measured.any():
        return
    start_us = int(starts_us[is_measured][0]) - CALIBRATOR_MARGIN_US
    end_us = int(ends_us[is_measured][-1]) + CALIBRATOR_MARGIN_US
    if not any(each.from_us <= start_us and each.to_us >= end_us for each in source.exclusions):
        add_exclusions(path, [Exclusion(create_uid(), *key, start_us, end_us, CALIBRATOR_REASON)])
        logger.info("Marked %.0f s around the tone to be left out; see `edge-sc exclude`", (end_us - start_us) / 1e6)


def _match_names(requested: str, names: Iterable[str]) -> set[str]:
    """An exact match takes precedence over those that differ in case."""
    matches = {name for name in names if name.casefold() == requested.casefold()}
    return {requested} if requested in matches else matches


def _match_boxes(requested: str, boxes: set[str]) -> set[str]:
    """The hardware tag may be omitted, as in the daemon's `--box`."""
    return (
        _match_names(requested, boxes)
        or boxes & {get_box_name(requested)}
        or {box for box in boxes if _HARDWARE_TAG_PATTERN.sub("", box).casefold() == requested.casefold()}
    )


def resolve_source(box: str | None, source: str | None, choices: Sequence[SourceKey], default_box: str) -> SourceKey:
    """Returns the one of `choices` that `box` and `source` identify. Raises a `UserError` that lists them otherwise."""
    boxes = {name for name, _ in choices}
    if box:
        boxes = _match_boxes(escape_surrogates(box), boxes)
    matches = [key for key in choices if key[0] in boxes]
    if source:
        names = _match_names(escape_surrogates(source), (name for _, name in matches))
        matches = [key for key in matches if key[1] in names]
    matches = [key for key in matches if key[0] == default_box] or matches
    if len(matches) == 1:
        return matches[0]
    description = (f"source {source!r}" if source else "source") + (f" on box {box!r}" if box else "")
    problem = f"there is more than one {description}" if matches else f"the log and the settings have no {description}"
    listing = ", ".join(f"--box {key[0]!r} --source {key[1]!r}" for key in matches or choices)
    raise UserError(f"{problem}; choose from: {listing}" if listing else problem)


def _select_input(settings: Settings, request: CalibrationRequest, source_name: str | None) -> SourceSettings:
    """Returns the input to measure: that of `request.address`, or else the configured source `source_name`."""
    inputs = [request.address] if request.address else None
    candidates = select_sources(settings, SourceOverrides(inputs=inputs, channel=request.channel))
    by_name = {create_source(candidate).name: candidate for candidate in candidates}
    if source_name in by_name:
        return by_name[source_name]
    if len(candidates) == 1 and (request.address or not source_name):
        return candidates[0]
    raise UserError(f"choose the microphone with --input, or with --source from: {', '.join(by_name)}")


def _find_local_box(configured_name: str | None, logged_boxes: set[str]) -> str:
    """Returns this machine's name in the log, which differs from the configured one after `daemon --box`."""
    box = get_box_name(configured_name)
    same_hardware = {name for name in logged_boxes if name.rpartition("-")[2] == box.rpartition("-")[2]}
    return same_hardware.pop() if len(same_hardware) == 1 and not configured_name else box


def calibrate_microphone(settings: Settings, request: CalibrationRequest) -> Calibration:
    """Measures the level, and stores the calibration for the source that `request` identifies."""
    choices = set(read_source_names(settings.db)) if request.since or settings.db.exists() else set()
    logged_boxes = {box for box, _ in choices}
    local_box = _find_local_box(settings.box, logged_boxes)
    source_name = request.source and redact_source_name(request.source)
    if request.since:
        if not source_name and (request.address or request.channel):
            source_name = create_source(_select_input(settings, request, None)).name
        key = resolve_source(request.box, source_name, sorted(choices), local_box)
        level_dbfs = measure_log(settings.db, key, request.since, request.until).compute_level_dbfs(request.is_tone)
    else:
        input_settings = _select_input(settings, request, source_name)
        source = create_source(input_settings)
        level_dbfs = measure_source(source, request.duration_s).compute_level_dbfs(request.is_tone)
        # A source that this machine will log can be calibrated before its first run.
        if request.box and not logged_boxes and not _match_boxes(request.box, {local_box}):
            local_box = get_box_name(request.box)
        is_recording = get_input_kind(input_settings.input) == InputKind.FILE
        if not is_recording:
            choices.add((local_box, escape_surrogates(source.name)))
        if not is_recording or not logged_boxes or local_box in logged_boxes:
            choices |= {(local_box, escape_surrogates(create_source(each).name)) for each in settings.source}
        key = resolve_source(request.box, source_name or source.name, sorted(choices), local_box)

    now_us = to_us(datetime.now(timezone.utc))
    calibration = Calibration(
        *key,
        from_us=to_us(request.valid_from) if request.valid_from else now_us,
        measured_us=now_us,
        reference_db=request.reference_db,
        offset_db=request.reference_db - level_dbfs,
    )
    add_calibration(settings.db, calibration)
    if request.since and request.is_tone:
        _mark_logged_tone(settings.db, key, request.since, request.until or from_us(now_us), level_dbfs)
    _warn_if_no_rows_are_affected(settings.db, calibration)
    return calibration


def _warn_if_no_rows_are_affected(path: Path, calibration: Calibration) -> None:
    """An archive has no future rows, unlike a live source."""
    latest_rows = read_log(path, LogQuery(sources=[calibration.source]), latest=1)
    if any(row.file and row.end <= from_us(calibration.from_us) for row in latest_rows):
        logger.warning("All logged recordings precede the calibration; apply it to them with --valid-from DATE")
