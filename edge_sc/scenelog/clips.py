"""What the scene log knows about clips: their directories, and the rows whose clip was never completed."""

from pathlib import Path

from edge_sc.scenelog.database import escape_surrogates, open_read_only
from edge_sc.scenelog.records import DiagnosticRecord

_DIRECTORY_KIND = "clip directory"


def create_directory_record(time_s: float, directory: Path) -> DiagnosticRecord:
    return DiagnosticRecord(time_s, _DIRECTORY_KIND, detail=escape_surrogates(str(directory.absolute())))


def read_clip_directories(log_path: Path) -> list[Path]:
    """Returns the directories that runs have written clips to, the latest first."""
    query = "SELECT detail FROM events WHERE kind = ? GROUP BY detail ORDER BY max(rowid) DESC"
    with open_read_only(log_path) as connection:
        return [Path(row["detail"]) for row in connection.execute(query, (_DIRECTORY_KIND,))]


def read_named_clips(log_path: Path, withheld_reason: str) -> dict[str, str]:
    """Returns the clip name by detection uid, of the rows that have both a name and `withheld_reason`."""
    query = "SELECT uid, clip FROM detections WHERE clip IS NOT NULL AND clip_withheld = ?"
    with open_read_only(log_path) as connection:
        return {row["uid"]: row["clip"] for row in connection.execute(query, (withheld_reason,))}
