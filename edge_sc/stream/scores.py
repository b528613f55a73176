"""The first network's confidences and embeddings for a whole recording, with no post-processing."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from edge_sc.dsp.preprocessor import AudioPreprocessor, split_block
from edge_sc.engine.detectors import DetectorScorer, list_detectors
from edge_sc.engine.model import Model
from edge_sc.errors import UserError
from edge_sc.stream.first_stage import FirstStage, count_hops


@dataclass(frozen=True, eq=False)
class Scores:
    times_s: np.ndarray  # [steps]: the centre of each step's window
    labels: tuple[str, ...]  # AudioSet's classes have their display names
    scores: np.ndarray  # [steps, labels]: independent confidences, on the scale of the thresholds
    embeddings: np.ndarray  # [steps, size]


def compute_scores(model: Model, rate_hz: float, blocks: Iterable[np.ndarray]) -> Scores:
    config = model.config
    preprocessor = AudioPreprocessor(rate_hz, config.front_end.rate_hz)
    first_stage = FirstStage(model)
    outputs = []
    for block in blocks:
        for part in split_block(block):
            outputs.append(first_stage.process_samples(preprocessor.process_block(part).model_samples))
            first_stage.frames.discard_frames_before(first_stage.frames.frame_count)
    if not preprocessor.frame_count:
        raise UserError("there are no samples to score")
    hop_count = count_hops(preprocessor.frame_count / rate_hz, config.hop_s)
    last_audio = preprocessor.process_block(np.empty(0, np.float32), is_final=True)
    outputs.append(first_stage.process_samples(last_audio.model_samples, hop_count))

    detectors = list_detectors(config)
    scorer = DetectorScorer(config, detectors)
    scores = [scorer.compute_confidences(output[0]).astype(np.float32) for output in outputs if output]
    return Scores(
        times_s=(np.arange(hop_count) + 0.5) * config.hop_s,
        labels=tuple(detector.label for detector in detectors),
        scores=np.concatenate(scores)[:hop_count],
        embeddings=np.concatenate([output[1] for output in outputs if output])[:hop_count],
    )
