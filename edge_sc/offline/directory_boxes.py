"""Names a box after a directory, for recordings that do not identify their recorder."""

import logging
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from edge_sc.scenelog.database import escape_surrogates

logger = logging.getLogger(__name__)


def _list_candidates(directory: Path) -> list[str]:
    """Returns `day1`, `pond/day1`, and so on, up to the absolute path."""
    return [escape_surrogates(str(Path(*directory.parts[-count:]))) for count in range(1, len(directory.parts) + 1)]


def choose_directory_boxes(
    logged_boxes: Mapping[Path, str | None], box_directories: Mapping[str, set[str]]
) -> dict[Path, str]:
    """Gives each directory the shortest end of its path that no other directory or box uses.

    `logged_boxes` has each absolute directory, with the box of those of its files that the log already has.
    `box_directories` has the log's boxes with their directories, which may be relative in an old log.
    """
    use_counts = Counter(name for directory in logged_boxes for name in _list_candidates(directory))
    logged_counts = Counter(box for directory, box in logged_boxes.items() if box == directory.name)
    boxes = {}
    for directory, logged_box in logged_boxes.items():
        candidates = _list_candidates(directory)
        is_merged = logged_box == directory.name and logged_counts[logged_box] > 1  # only in log format 1
        if logged_box and not is_merged:
            boxes[directory] = logged_box
            continue
        own_paths = {".", *candidates}
        owned = [name for name in candidates if own_paths & box_directories.get(name, set())]
        if owned and not is_merged:
            boxes[directory] = owned[-1]
            continue
        unused = (name for name in candidates if use_counts[name] == 1 and name not in box_directories)
        boxes[directory] = next(unused, candidates[-1])
        if boxes[directory] != candidates[0]:
            logger.warning(
                "%s is logged as the box %r, because another directory or box is also named %r; "
                "use --box if they are the same recorder",
                directory,
                boxes[directory],
                candidates[0],
            )
    return boxes
