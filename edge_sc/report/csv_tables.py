"""A report's tables as CSV. Each table has the rows of all sources."""

import base64
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from edge_sc.formats.rows import Format, RowPrinter
from edge_sc.report.section import Section
from edge_sc.scenelog.database import from_us
from edge_sc.survey.rows import format_exceedance_rows, format_period_rows, format_share_rows

MAX_EMBEDDED_BYTES = 2_000_000  # of one table in the page, which must stay small enough to mail

_Row = dict[str, object]


@dataclass(frozen=True)
class CsvFile:
    name: str
    title: str
    data: bytes  # empty if the table has no rows

    @property
    def data_url(self) -> str | None:
        """None if the table exceeds `MAX_EMBEDDED_BYTES`."""
        if len(self.data) > MAX_EMBEDDED_BYTES:
            return None
        return f"data:text/csv;charset=utf-8;base64,{base64.b64encode(self.data).decode()}"


def _format_history_rows(section: Section) -> Iterator[_Row]:
    history = section.survey.history
    for index in (history.measured_s + history.excluded_s).nonzero()[0]:
        yield {
            "start": from_us(int(history.edges_us[index])),
            "measured_s": float(history.measured_s[index]),
            "excluded_s": float(history.excluded_s[index]),
            "laeq_db": round(float(history.laeq_db[index]), 2),
            "lafmax_db": round(float(history.lafmax_db[index]), 2),
            "laf90_db": round(float(history.laf90_db[index]), 2),
            "level_unit": section.survey.unit,
        }


def _format_event_rows(section: Section) -> Iterator[_Row]:
    for event in section.survey.loudest_events:
        yield {
            "start": from_us(event.start_us),
            "duration_s": round(event.duration_s, 3),
            "label": event.label,
            "lafmax_db": round(event.lafmax_db, 2),
            "sel_db": round(event.sel_db, 2),
            "level_unit": section.survey.unit,
        }


def _format_spectrum_rows(section: Section) -> Iterator[_Row]:
    survey = section.survey
    levels_by_period = {"all": survey.levels} | {each.period: each.levels for each in survey.periods}
    for period, levels in levels_by_period.items():
        for frequency_hz, level_db in (levels.spectrum_db or {}).items():
            yield {"period": period, "frequency_hz": frequency_hz, "leq_db": level_db, "level_unit": survey.unit}


def _format_exclusion_rows(section: Section) -> Iterator[_Row]:
    for each in section.survey.excluded:
        yield {"reason": each.reason, "kind": "marked" if each.is_marked else "detected", "duration_s": each.duration_s}


def _format_marked_period_rows(section: Section) -> Iterator[_Row]:
    for each in section.survey.marked_periods:
        yield {"start": from_us(each.from_us), "end": from_us(each.to_us), "reason": each.reason}


def _format_scene_rows(section: Section) -> Iterator[_Row]:
    totals_s = section.axis_activity.compute_scene_totals_s()
    total_s = sum(totals_s.values())
    for label, duration_s in totals_s.items():
        yield {"label": label, "duration_s": duration_s, "time_share": duration_s / total_s}


def _format_coverage_rows(section: Section) -> Iterator[_Row]:
    gaps = section.gaps
    durations_s = {"listened": section.listened_s, "scheduled pause": gaps.scheduled_s}
    durations_s |= {"not triggered": gaps.untriggered_s} | gaps.interrupted_s_by_cause
    return ({"state": state, "duration_s": duration_s} for state, duration_s in durations_s.items() if duration_s)


def _format_interruption_rows(section: Section) -> Iterator[_Row]:
    for gap in section.gaps.longest_interruptions:
        yield {"start": from_us(gap.start_us), "duration_s": gap.duration_s, "cause": gap.cause}


def _format_calibration_rows(section: Section) -> Iterator[_Row]:
    for entry in section.calibrations:
        yield {
            "measured": from_us(entry.calibration.measured_us),
            "valid_from": from_us(entry.calibration.from_us),
            "reference_db": entry.calibration.reference_db,
            "offset_db": entry.calibration.offset_db,
            "status": entry.status,
        }


# By file name: the title, and the function that gives a section's rows.
_TABLES: dict[str, tuple[str, Callable[[Section], Iterable[_Row]]]] = {
    "levels.csv": ("Levels by period and date", lambda section: format_period_rows(section.survey)),
    "sources.csv": ("Sources", lambda section: format_share_rows(section.survey)),
    "exceedances.csv": ("Exceedances", lambda section: format_exceedance_rows(section.survey)),
    "loudest-events.csv": ("Loudest events", _format_event_rows),
    "history.csv": ("Level against time", _format_history_rows),
    "spectrum.csv": ("Spectrum", _format_spectrum_rows),
    "dominant-sounds.csv": ("Dominant sounds", _format_scene_rows),
    "exclusions.csv": ("Excluded time", _format_exclusion_rows),
    "marked-periods.csv": ("Marked periods", _format_marked_period_rows),
    "coverage.csv": ("Coverage", _format_coverage_rows),
    "interruptions.csv": ("Longest interruptions", _format_interruption_rows),
    "calibrations.csv": ("Calibrations", _format_calibration_rows),
}


def format_csv_tables(section: Section) -> dict[str, str]:
    """Returns the text of each table by file name, with a header unless it has no rows."""
    texts = {}
    for name, (_, format_rows) in _TABLES.items():
        buffer = io.StringIO()
        printer = RowPrinter(Format.csv, {}, zone=section.axis.zone, file=buffer)
        for row in format_rows(section):
            printer.print_row({"box": section.survey.box, "source": section.survey.source, **row})
        texts[name] = buffer.getvalue()
    return texts


def merge_csv_tables(section_tables: Sequence[dict[str, str]]) -> list[CsvFile]:
    """Each of `section_tables` is a result of `format_csv_tables`."""
    files = []
    for name, (title, _) in _TABLES.items():
        texts = [tables[name] for tables in section_tables if tables[name]]
        text = "".join(texts[:1] + [later.partition("\n")[2] for later in texts[1:]])
        # Without a byte order mark, Excel reads UTF-8 as the system's code page.
        files.append(CsvFile(name, title, text.encode("ascii" if text.isascii() else "utf-8-sig", "replace")))
    return files
