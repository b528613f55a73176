"""The diagnostic records of the alerts that fired. They let a cooldown survive a restart."""

import sqlite3

from edge_sc.scenelog.database import escape_surrogates

ALERT_KIND = "alert"


def read_last_alert_times(connection: sqlite3.Connection, box: str, source: str, since_us: int) -> dict[str, int]:
    """Returns the latest `time_us` of each `detail` among the source's alerts since `since_us`."""
    rows = connection.execute(
        """SELECT detail, max(time_us) AS time_us FROM runs CROSS JOIN events ON run_id = runs.id
           WHERE box = ? AND source = ? AND time_us >= ? AND kind = ? GROUP BY detail""",
        (escape_surrogates(box), escape_surrogates(source), since_us, ALERT_KIND),
    )
    return {row["detail"]: row["time_us"] for row in rows}
