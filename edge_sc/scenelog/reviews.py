"""A user's verdicts on detections. A detection keeps the model's label; a relabelled one gains `corrected_label`."""

import json
import time
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from edge_sc.errors import UserError
from edge_sc.labels import GAP, normalize_label
from edge_sc.scenelog.database import escape_surrogates, open_read_only, open_transaction, update_row

UNREVIEWED = "unreviewed"  # stored as NULL
CONFIRMED = "confirmed"
REJECTED = "rejected"
RELABELLED = "relabelled"
REVIEW_STATES = (UNREVIEWED, CONFIRMED, REJECTED, RELABELLED)
MAX_LABEL_LENGTH = 100


@dataclass(frozen=True)
class Review:
    id: str  # of the detection
    state: str  # one of `REVIEW_STATES`
    corrected_label: str | None = None  # required with `RELABELLED`, and ignored otherwise


def _validate_label(text: str | None) -> str:
    label = normalize_label(text or "")
    if not 1 <= len(label) <= MAX_LABEL_LENGTH:
        raise UserError(f"corrected_label must have from 1 to {MAX_LABEL_LENGTH} characters, not {len(label)}")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in label):
        raise UserError(f"corrected_label ({label!r}) contains a control character")
    if label.casefold() == GAP:
        raise UserError(f"corrected_label cannot be {GAP!r}, which is reserved; reject the detection instead")
    return label


def _validate_review(review: Review) -> Review:
    if review.state not in REVIEW_STATES:
        raise UserError(f"state ({review.state!r}) must be one of {', '.join(REVIEW_STATES)}")
    corrected_label = _validate_label(review.corrected_label) if review.state == RELABELLED else None
    return Review(escape_surrogates(review.id), review.state, corrected_label)


def _group_ids_by_log(paths: Sequence[Path], ids: Sequence[str]) -> dict[Path, list[str]]:
    ids_by_path = defaultdict(list)
    for path in paths:
        with open_read_only(path) as connection:
            query = "SELECT uid FROM detections WHERE uid IN (SELECT value FROM json_each(?))"
            for row in connection.execute(query, (json.dumps(ids),)):
                ids_by_path[path].append(row["uid"])
    missing_ids = set(ids).difference(*ids_by_path.values())
    if missing_ids:
        raise UserError(f"there is no detection with id {min(missing_ids)!r}; it may have been deleted")
    return ids_by_path


def _write_reviews(path: Path, reviews: Sequence[Review]) -> list[Review]:
    previous_reviews = []
    reviewed_us = time.time_ns() // 1000
    with open_transaction(path) as connection:
        for review in reviews:
            query = "SELECT label, review, corrected_label FROM detections WHERE uid = ?"
            row = connection.execute(query, (review.id,)).fetchone()
            if row is None:  # deleted since the lookup
                continue
            previous_reviews.append(Review(review.id, row["review"] or UNREVIEWED, row["corrected_label"]))
            columns = {"review": review.state, "corrected_label": review.corrected_label, "reviewed_us": reviewed_us}
            if review.state == UNREVIEWED:
                columns |= {"review": None, "reviewed_us": None}
            elif review.corrected_label == row["label"]:
                columns |= {"review": CONFIRMED, "corrected_label": None}
            update_row(connection, "detections", columns, uid=review.id)
    return previous_reviews


def apply_reviews(paths: Path | Sequence[Path], reviews: Iterable[Review]) -> list[Review]:
    """Stores `reviews` in every log that has the detection, and returns the reviews that undo them.

    Relabelling a detection with the model's own label confirms it. Nothing is written if a review is invalid or an
    id is in none of the logs. Each log is written in one transaction; if one fails, the earlier logs are restored.
    """
    reviews_by_id = {review.id: review for review in map(_validate_review, reviews)}
    ids_by_path = _group_ids_by_log([paths] if isinstance(paths, Path) else paths, list(reviews_by_id))
    previous_by_path: dict[Path, list[Review]] = {}
    try:
        for path, ids in ids_by_path.items():
            previous_by_path[path] = _write_reviews(path, [reviews_by_id[uid] for uid in ids])
    except UserError:
        for path, previous_reviews in previous_by_path.items():
            _write_reviews(path, previous_reviews)
        raise
    undo_reviews: dict[str, Review] = {}
    for previous_reviews in previous_by_path.values():
        for review in previous_reviews:
            if review.id not in undo_reviews or undo_reviews[review.id].state == UNREVIEWED:
                undo_reviews[review.id] = review
    return list(undo_reviews.values())


def review_detections(
    paths: Path | Sequence[Path], ids: Iterable[str], state: str, corrected_label: str | None = None
) -> list[Review]:
    """Gives all `ids` the same review. Pass the result to `apply_reviews` to undo it."""
    return apply_reviews(paths, [Review(uid, state, corrected_label) for uid in ids])
