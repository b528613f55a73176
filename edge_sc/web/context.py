"""What the routes on stored logs share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path

from edge_sc.scenelog.rollups import RollupReader


@dataclass(frozen=True)
class LogContext:
    log_paths: Sequence[Path]
    zone: tzinfo  # of times without an offset in a request, and of all times in a response
    clip_directory: Path | None = None  # searched before the directories that the logs name
    site_name: str = ""
    is_live: bool = False  # whether a daemon's routes are served too
    rollup_reader: RollupReader = field(default_factory=RollupReader)
