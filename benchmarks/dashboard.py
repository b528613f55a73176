"""Measures the response time of each dashboard view over HTTP, on a synthetic log.

python -m benchmarks.dashboard [--days 90] [--sources 10] [--db FILE]

A view's time is that of all its requests, sent one after another, without the browser's rendering. With --db, the
log is kept for the next run.
"""

import argparse
import sqlite3
import tempfile
import time
from contextlib import closing
from datetime import datetime, timedelta, timezone
from itertools import pairwise
from pathlib import Path

import httpx
import numpy as np

from edge_sc.scenelog.database import open_for_writing, to_us
from edge_sc.scenelog.records import SYNCED, DetectionRecord, LevelBlock, Run, SegmentRecord, TimeBase, WriteBatch
from edge_sc.scenelog.rollups import update_rollups
from edge_sc.scenelog.run_writer import insert_run
from edge_sc.scenelog.schema import DAY_US, TIMED_TABLES
from edge_sc.settings import HttpSettings
from edge_sc.stream.level_statistics import SECOND
from edge_sc.web.context import LogContext
from edge_sc.web.dashboard import create_dashboard_routes
from edge_sc.web.server import run_server

FIRST_DAY = datetime(2026, 10, 1, tzinfo=timezone.utc)
_DAY_S = 86_400
_LEVEL_BLOCK_S = 300
_MEAN_SEGMENT_S = 40
_REPEAT_COUNT = 5
# Label: the hour of its peak, the standard deviation in hours, detections per day, and their level in dBFS.
_SOUNDS = {
    "birds": (7, 1.6, 380, -48),
    "road_traffic": (14, 4.5, 300, -42),
    "speech": (17, 3, 140, -45),
    "dog": (19, 4, 90, -32),
    "children": (16, 1.2, 45, -40),
    "aircraft": (12, 5, 25, -38),
    "rain": (22, 0.5, 16, -46),
    "siren": (15, 6, 4, -28),
}


def generate_day(rng: np.random.Generator, uid_prefix: str) -> WriteBatch:
    """Returns one source's day: 1,000 detections, about 2,200 segments, and levels that follow them."""
    batch = WriteBatch()
    levels_db = -62 - 6 * np.cos(2 * np.pi * (np.arange(_DAY_S) / _DAY_S - 0.1)) + rng.normal(0, 1, _DAY_S)
    hours = np.arange(24 * 60) / 60
    label_weights = [np.full(len(hours), 4.0)]
    for label, (peak_hour, deviation_hours, count, mean_level_db) in _SOUNDS.items():
        distances = (hours - peak_hour + 12) % 24 - 12
        label_weights.append(count / deviation_hours * np.exp(-0.5 * (distances / deviation_hours) ** 2))
        for start_s in (rng.normal(peak_hour, deviation_hours, count) * 3600 % (_DAY_S - 30)).tolist():
            end_s = start_s + rng.uniform(1, 9)
            level_db = rng.normal(mean_level_db, 3)
            levels_db[int(start_s) : int(end_s)] = level_db
            uid = f"{uid_prefix}-{len(batch.detections)}"
            batch.detections[uid] = DetectionRecord(
                uid, start_s, end_s, label, rng.uniform(0.5, 0.99), laeq_dbfs=level_db, lafmax_dbfs=level_db + 4
            )
    labels = ["quiet", *_SOUNDS]
    probabilities = np.array(label_weights).T ** 2  # [minutes, labels]
    edges_s = np.unique([0, _DAY_S, *rng.integers(0, _DAY_S, _DAY_S // _MEAN_SEGMENT_S)]).tolist()
    for start_s, end_s in pairwise(edges_s):
        label = labels[np.argmax(probabilities[start_s // 60] * rng.exponential(size=len(labels)))]
        batch.ended.append(SegmentRecord(start_s, end_s, end_s - start_s, label, 0.8))
    seconds = np.zeros(_DAY_S, SECOND)
    seconds["laeq_cb"] = 100 * levels_db
    seconds["lafmax_cb"] = 100 * (levels_db + 4)
    for start_s in range(0, _DAY_S, _LEVEL_BLOCK_S):
        end_s = start_s + _LEVEL_BLOCK_S
        batch.blocks[start_s] = LevelBlock(start_s, end_s, seconds[start_s:end_s].tobytes())
    return batch


def _repeat_first_day(connection: sqlite3.Connection, table: str, day_count: int) -> None:
    columns = [row["name"] for row in connection.execute(f"PRAGMA table_info({table})") if row["name"] != "id"]
    expressions = {
        "start_us": f"start_us + :day * {DAY_US}",
        "end_us": f"end_us + :day * {DAY_US}",
        "uid": "printf('%03d-%s', :day, uid)",
    }
    values = ", ".join(expressions.get(column, column) for column in columns)
    last_id = connection.execute(f"SELECT max(id) FROM {table}").fetchone()[0]
    connection.executemany(
        f"""INSERT INTO {table} ({", ".join(columns)})
            SELECT {values} FROM {table} WHERE id <= {last_id} ORDER BY start_us""",
        [{"day": day} for day in range(1, day_count)],
    )


def generate_log(path: Path, day_count: int, source_count: int) -> None:
    """Every day repeats the first, in the row order of a daemon."""
    rng = np.random.default_rng(0)
    with closing(open_for_writing(path)) as connection:
        connection.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -200000")
        with connection:
            for index in range(source_count):
                run = Run("box", f"mic{index}", "synthetic", "cpu", "fp32", "", live=True)
                insert_run(connection, run, generate_day(rng, run.source), TimeBase(to_us(FIRST_DAY), SYNCED))
            for table in TIMED_TABLES:
                _repeat_first_day(connection, table, day_count)
            connection.execute("UPDATE detections SET review = 'confirmed', reviewed_us = 1 WHERE id % 199 = 0")
        update_rollups(connection, path)
        connection.execute("PRAGMA journal_mode = WAL")


def list_views(day_count: int) -> dict[str, list[str]]:
    """Returns the requests of each view, apart from `/api/site`, which all of them make."""
    end = FIRST_DAY + timedelta(days=day_count)

    def format_range(span_days: float) -> str:
        return f"since={end - timedelta(days=span_days):%Y-%m-%dT%H:%M}&until={end:%Y-%m-%dT%H:%M}"

    def list_detection_requests(filters: str) -> list[str]:
        return [f"detections?limit=25&{filters}", f"detections/count?{filters}"]

    spans_days = {"hour": 1 / 24, "day": 1, "2 days": 2, "week": 7, "month": 30, "all": day_count}
    return {
        "Now": [f"timeline?bins=300&{format_range(1)}", "detections?order=newest&limit=6"],
        **{f"Timeline, {name}": [f"timeline?bins=785&{format_range(days)}"] for name, days in spans_days.items()},
        "Timeline, all, one source": [f"timeline?bins=785&source=mic0&{format_range(day_count)}"],
        "Detections": list_detection_requests("order=newest"),
        "Detections, common label": list_detection_requests("order=newest&label=birds"),
        "Detections, rare label, one source": list_detection_requests("order=newest&label=siren&source=mic0"),
        "Detections, label, source, confidence": list_detection_requests(
            "order=newest&label=birds&source=mic0&min_confidence=0.95"
        ),
        "Detections, source, confidence": list_detection_requests("order=newest&source=mic0&min_confidence=0.95"),
        "Detections, least confident": list_detection_requests("order=least_confident"),
        "Detections, most confident of a label": list_detection_requests("order=most_confident&label=birds"),
        "Detections, most confident of a day": list_detection_requests(f"order=most_confident&{format_range(1)}"),
        "Detections, confirmed": list_detection_requests("order=newest&review=confirmed"),
        "Detections, no match": list_detection_requests("order=newest&has_audio=true"),
        "Review": [
            "detections?limit=1&has_audio=true&review=unreviewed",
            *list_detection_requests("order=newest&review=unreviewed"),
            "reviews/summary",
        ],
    }


def measure_view_ms(client: httpx.Client, requests: list[str]) -> tuple[float, float]:
    """Returns the elapsed time, and the CPU time of server and client, which other processes affect less."""
    start_s = time.perf_counter()
    start_cpu_s = time.process_time()
    for request in ("site", *requests):
        client.get(f"/api/{request}").raise_for_status()
    return 1000 * (time.perf_counter() - start_s), 1000 * (time.process_time() - start_cpu_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--days", type=int, default=90)
    parser.add_argument("--sources", type=int, default=10)
    parser.add_argument("--db", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        path = arguments.db or Path(directory) / "scenes.db"
        if not path.exists():
            generate_log(path, arguments.days, arguments.sources)
        print(f"{arguments.days} days of {arguments.sources} sources, {path.stat().st_size / 1e6:.0f} MB")
        print(f"{'View':40} {'first ms':>9} {'median ms':>9} {'CPU ms':>9}")
        routes = create_dashboard_routes(LogContext([path], timezone.utc))
        with (
            run_server(HttpSettings(listen="0"), routes) as url,
            httpx.Client(base_url=url, trust_env=False, timeout=60) as client,
        ):
            client.get("/")
            for name, requests in list_views(arguments.days).items():
                times_ms = np.array([measure_view_ms(client, requests) for _ in range(_REPEAT_COUNT)])
                median_ms, cpu_ms = np.median(times_ms, axis=0)
                print(f"{name:40} {times_ms[0, 0]:9.0f} {median_ms:9.0f} {cpu_ms:9.0f}")


if __name__ == "__main__":
    main()
