"""Cross-validation on a data set's own folds. As in the MCLNN paper, the fold after the test fold validates."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import open_model
from edge_sc.errors import UserError
from edge_sc.evaluation.clip import Clip
from edge_sc.evaluation.datasets import select_split
from edge_sc.evaluation.metrics import ClipPrediction, evaluate_clips
from edge_sc.formats.atomic_write import write_text_atomically
from edge_sc.formats.tables import read_text

_FINGERPRINT_FILE_NAME = "fingerprint.txt"
_HASH_BLOCK_BYTES = 2**20

logger = logging.getLogger(__name__)


def assign_fold_splits(clips: list[Clip]) -> dict[int, list[Clip]]:
    """Maps each test fold to all clips, with `split` set for that fold."""
    folds = sorted({clip.fold for clip in clips if clip.fold is not None})
    if len(folds) < 2 or any(clip.fold is None for clip in clips):
        raise UserError("--cross-validate needs two or more folds, and one for every clip; add a `fold` column")
    clips_by_test_fold = {}
    for test_fold, next_fold in zip(folds, [*folds[1:], folds[0]], strict=True):
        split_by_fold: dict[int | None, str] = {test_fold: "test"}
        if len(folds) > 2:
            split_by_fold[next_fold] = "validation"
        clips_by_test_fold[test_fold] = [replace(clip, split=split_by_fold.get(clip.fold, "train")) for clip in clips]
    return clips_by_test_fold


def _compute_fingerprint(clips: list[Clip], options_fingerprint: str) -> str:
    """Covers the files' contents and not their paths, so that a moved data set still matches."""
    digest = hashlib.sha256(ascii(options_fingerprint).encode())
    for clip in clips:
        digest.update(ascii((clip.path.name, clip.labels, clip.fold, clip.time_range)).encode())
    for path in dict.fromkeys(clip.path for clip in clips):
        with path.open("rb") as file:
            while block := file.read(_HASH_BLOCK_BYTES):
                digest.update(block)
    return digest.hexdigest()


def _claim_output_directory(output_directory: Path, fingerprint: str) -> None:
    fingerprint_path = output_directory / _FINGERPRINT_FILE_NAME
    if fingerprint_path.is_file() and read_text(fingerprint_path).strip() == fingerprint:
        return
    if any(path.suffix == "" for path in output_directory.glob("fold-*")):
        raise UserError(
            f"{output_directory} has folds that were not trained with this architecture, data and options; "
            "choose another --out, or delete it"
        )
    output_directory.mkdir(parents=True, exist_ok=True)
    write_text_atomically(fingerprint_path, f"{fingerprint}\n")


def train_folds(
    clips: list[Clip], output_directory: Path, train: Callable[[list[Clip], Path], object], options_fingerprint: str
) -> None:
    """Trains each missing `output_directory/fold-N`.

    `options_fingerprint` is any text that identifies the architecture and the training options. Existing folds are
    reused only if it and the clips are unchanged.
    """
    clips_by_test_fold = assign_fold_splits(clips)
    _claim_output_directory(output_directory, _compute_fingerprint(clips, options_fingerprint))
    for fold, fold_clips in clips_by_test_fold.items():
        model_path = output_directory / f"fold-{fold}"
        if model_path.exists():
            logger.info("Fold %d is already trained: %s", fold, model_path)
        else:
            logger.info("Training for fold %d", fold)
            train(fold_clips, model_path)


def evaluate_folds(clips: list[Clip], models_directory: Path) -> list[ClipPrediction]:
    """Evaluates each fold N with the model `models_directory/fold-N`."""
    predictions = []
    for fold, fold_clips in assign_fold_splits(clips).items():
        model = Model(open_model(models_directory / f"fold-{fold}"))
        predictions += evaluate_clips(model, select_split(fold_clips, "test"))
    return predictions
