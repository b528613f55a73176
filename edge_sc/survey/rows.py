"""A survey's tables as the rows of `edge-sc log`. The keys are public."""

from edge_sc.scenelog.database import from_us
from edge_sc.survey.results import LevelStatistics, Survey

Row = dict[str, object]
LDEN = "den"  # the `period` of the row that has Lden


def format_level_columns(levels: LevelStatistics, unit: str) -> Row:
    has_levels = levels.measured_s > 0
    return {
        "laeq_db": levels.laeq_db,
        "lafmax_db": levels.lafmax_db,
        "l10_db": levels.l10_db,
        "l90_db": levels.l90_db,
        "level_unit": unit if has_levels else None,
        "clipped": levels.clipped_s > 0 if has_levels else None,
        "laf10_db": levels.laf10_db,
        "laf50_db": levels.laf50_db,
        "laf90_db": levels.laf90_db,
        "lceq_db": levels.lceq_db,
        "lcpeak_db": levels.lcpeak_db,
    }


def format_share_rows(survey: Survey) -> list[Row]:
    totals = {
        "level_unit": survey.unit,
        "total_laeq_db": survey.levels.laeq_db,
        "listened_s": survey.levels.measured_s,
        "excluded_s": sum((excluded.duration_s for excluded in survey.excluded), 0.0),
    }
    names = {"box": survey.box, "source": survey.source}
    return [names | vars(share) | {"estimate": share.estimate.value} | totals for share in survey.shares]


def format_exceedance_rows(survey: Survey) -> list[Row]:
    return [
        {
            "box": survey.box,
            "source": survey.source,
            "start": from_us(exceedance.start_us),
            "end": from_us(exceedance.end_us),
            "period": exceedance.period,
            "laeq_db": exceedance.laeq_db,
            "limit_db": exceedance.limit_db,
            "label": exceedance.label,
            "label_laeq_db": exceedance.label_laeq_db,
            "level_unit": survey.unit,
        }
        for exceedance in survey.exceedances
    ]


def format_period_rows(survey: Survey) -> list[Row]:
    """Each day, evening and night; then each period over all dates; then Lden, with the lowest of their coverages."""
    rows: list[Row] = [
        {
            "box": survey.box,
            "source": survey.source,
            "date": period.date and period.date.isoformat(),
            "period": period.period,
            "listened_s": period.levels.measured_s,
            "coverage": round(period.coverage, 4),
            **format_level_columns(period.levels, survey.unit),
            "limit_db": period.limit_db,
        }
        for period in [*survey.daily_periods, *survey.periods]
    ]
    if survey.lden_db is not None:
        lden_columns = {
            "box": survey.box,
            "source": survey.source,
            "period": LDEN,
            "listened_s": survey.levels.measured_s,
            "coverage": round(min(period.coverage for period in survey.periods if period.duration_s), 4),
            "laeq_db": survey.lden_db,
            "level_unit": survey.unit,
        }
        rows.append(dict.fromkeys(rows[0]) | lden_columns)
    return rows
